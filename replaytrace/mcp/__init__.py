"""The MCP front end, through which coding agents open, query and fork recordings."""
