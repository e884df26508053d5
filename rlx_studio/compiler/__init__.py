"""From HIR to a Program: passes, fusion, kernel forming and the memory plan."""
