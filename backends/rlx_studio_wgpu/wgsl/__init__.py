"""The WGSL printer: prologues and epilogues become functions, which the emitters' code calls."""
