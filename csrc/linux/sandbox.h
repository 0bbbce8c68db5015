/* Each returns a negative errno on failure. */

/* The first `writable` paths may be changed. If more follow, only these paths may be read. Returns Landlock's version. */
int sandbox_restrict_files(const char **paths, int writable, int count);
/* `on_refusal`, if given, hears what each refused call was meant to do, on the thread that made it. */
int sandbox_restrict_calls(int signals_scoped, void (*on_refusal)(const char *));
