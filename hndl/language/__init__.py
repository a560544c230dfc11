"""The two front ends, config text and Python calls, which both end in a `Graph`."""
