"""Making, checking and removing the parts of worker groups in Ray."""
