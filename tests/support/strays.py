"""Shaders that show an access beyond a buffer, which a device's own checks would quietly clamp."""

import re

_WATCH = """
var<workgroup> strayed: u32;
fn watched(index: u32, length: u32) -> u32 {
  if (index >= length) { strayed = 1u; }
  return index;
}"""


def watching(source):
    """A workgroup that has strayed stores nothing more, so its results are wrong."""
    names = "|".join(re.findall(r"var<storage, \w+> (\w+):", source.text))
    text = re.sub(rf"\b({names})\[([^][]*)\]", r"\1[watched(\2, arrayLength(&\1))]", source.text)
    text = re.sub(rf"\b(?:{names})\[[^;]*?\] = [^;]*;", r"if (strayed == 0u) { \g<0> }", text)
    return source._replace(text=text + _WATCH)
