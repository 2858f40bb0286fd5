"""The one reader of delimited tables and JSON records of CSI, driven by their structure."""
