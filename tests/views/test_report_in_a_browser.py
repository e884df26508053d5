"""The report's tables sort and filter, in headless Chromium."""

import pytest

from rlx_studio import Session
from rlx_studio.ir.backend import Adapter
from rlx_studio.ir.target import Target
from rlx_studio.lab.measurement import Measurement
from rlx_studio.views.report import report_html
from support.bundles import chromium

pytestmark = pytest.mark.browser


def test_the_tables_sort_and_filter():
    with Session("tiny-llama", backend="numpy", isolate=False) as session:
        compilation, workload = session.compile(), session.workload
    times = tuple(len(x.name) ** 2 / 100 for x in compilation.program.launches)
    measurement = Measurement(
        Adapter("numpy", "made up", "CPU", Target()), 1, None, times, 0, False
    )
    with chromium() as browser:
        page = browser.new_page()
        page.set_content(report_html(compilation, workload, measurement))

        def column(section, number):
            return page.locator(f"#{section} tr:visible td:nth-child({number})").all_inner_texts()

        for falling in (True, False):
            page.get_by_role("button", name="µs each").click()
            each = [float(x.replace(",", "")) for x in column("kernels", 3)]
            assert each == sorted(each, reverse=falling) and min(each) < 1000 < max(each)
        page.get_by_role("button", name="kernel, and").click()
        assert column("kernels", 1)[0].startswith("attention")

        page.get_by_label("Filter the kernels").fill("DOWN_")
        assert [x.strip() for x in column("kernels", 1)] == ["down_proj"]
        assert "KvCacheQuant (lossy)" not in column("decisions", 1)  # What is off starts closed.
        assert page.locator("summary").first.inner_text().endswith("fired")
        page.get_by_label("Filter the decisions").fill("kvcachequant")
        assert set(column("decisions", 1)) == {"KvCacheQuant (lossy)"}
        assert page.locator("summary:visible").count() == 1
