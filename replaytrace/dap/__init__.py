"""`replaytrace dap`: the Debug Adapter Protocol, which lets an editor step through a recording both ways."""
