/* Declares the sandbox's two steps. Each returns a negative errno where the kernel cannot do it. */
int sandbox_restrict_files(const char **folders, int count);
int sandbox_restrict_calls(int signals_scoped);
