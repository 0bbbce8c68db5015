/* Patches the dynamic linker's table, through which a shared library calls the functions of other libraries.
 * One use is here: letting other threads run while an extension module works without the GIL, as they would in plain
 * Python. recorder/redirects.c has the rest. */
#include "recorder/native.h"

#include <dlfcn.h>
#include <link.h>
#include <sys/mman.h>

typedef struct {
    LibraryWalk *walk;
    size_t counted;
    int (*visit)(struct dl_phdr_info *, void *);
    void *data;
} Round;

static int visit_if_new(struct dl_phdr_info *object, size_t size, void *data)
{
    Round *round = data;
    /* The linker appends what it loads, so a count tells the new ones, until a library is unloaded. */
    if (round->walk->unloads != object->dlpi_subs) *round->walk = (LibraryWalk){0, object->dlpi_subs};
    if (round->counted++ < round->walk->visited) return 0;
    round->walk->visited++;
    if (!strchr(object->dlpi_name, '/') || strstr(object->dlpi_name, "replaytrace/runtime/")) return 0;
    return round->visit(object, round->data);
}

static int add_name(struct dl_phdr_info *object, void *list)
{
    PyObject *name = PyUnicode_DecodeFSDefault(object->dlpi_name);
    int status = name ? PyList_Append(list, name) : -1;
    Py_XDECREF(name);
    return status;
}

/* The paths of the libraries that `walk` has not met. */
PyObject *linkage_new_libraries(LibraryWalk *walk)
{
    PyObject *list = PyList_New(0);
    if (list && dl_iterate_phdr(visit_if_new, &(Round){walk, 0, add_name, list})) Py_CLEAR(list);
    return list;
}

/* A function as this library would find it, or NULL. */
void *linkage_find(const char *library, const char *name)
{
    void *handle = dlopen(library, RTLD_LAZY | RTLD_NOLOAD), *found = dlsym(RTLD_DEFAULT, name);
    if (handle && !found) found = dlsym(handle, name);
    if (handle) dlclose(handle);
    return found;
}

const char *linkage_library_at(void *address)
{
    Dl_info found;
    return dladdr(address, &found) ? found.dli_fname : "";
}

typedef struct {
    Chooser choose;
    void *data;
} Patch;

static void patch_relocations(Patch *patch, ElfW(Addr) base, const ElfW(Rela) *relocation, size_t size,
                              const ElfW(Sym) *symbols, const char *names)
{
    uintptr_t page = (uintptr_t)sysconf(_SC_PAGESIZE);
    for (; size >= sizeof *relocation; size -= sizeof *relocation, relocation++) {
        const ElfW(Sym) *symbol = &symbols[ELF64_R_SYM(relocation->r_info)];
        int type = ELF64_ST_TYPE(symbol->st_info);
        if (symbol == symbols || relocation->r_addend || (type != STT_FUNC && type != STT_NOTYPE)) continue;
        void **place = (void **)(base + relocation->r_offset);
        void *ours = patch->choose(names + symbol->st_name, place, symbol->st_shndx == SHN_UNDEF, patch->data);
        if (ours && mprotect((void *)((uintptr_t)place & -page), page, PROT_READ | PROT_WRITE) == 0) *place = ours;
    }
}

static int patch_library(struct dl_phdr_info *object, void *patch)
{
    for (int i = 0; i < object->dlpi_phnum; i++) {
        if (object->dlpi_phdr[i].p_type != PT_DYNAMIC) continue;
        ElfW(Addr) base = object->dlpi_addr, fields[DT_JMPREL + 1] = {0};
        for (const ElfW(Dyn) *field = (void *)(base + object->dlpi_phdr[i].p_vaddr); field->d_tag; field++)
            if (field->d_tag > 0 && field->d_tag <= DT_JMPREL) fields[field->d_tag] = field->d_un.d_ptr;
#define ADDRESS(tag) ((void *)(fields[tag] < base ? fields[tag] + base : fields[tag]))
        patch_relocations(patch, base, ADDRESS(DT_JMPREL), fields[DT_PLTRELSZ], ADDRESS(DT_SYMTAB), ADDRESS(DT_STRTAB));
        patch_relocations(patch, base, ADDRESS(DT_RELA), fields[DT_RELASZ], ADDRESS(DT_SYMTAB), ADDRESS(DT_STRTAB));
    }
    return 0;
}

static int find_named(struct dl_phdr_info *object, size_t size, void *data)
{
    struct dl_phdr_info *wanted = data;
    if (strcmp(object->dlpi_name, wanted->dlpi_name)) return 0;
    wanted->dlpi_addr = object->dlpi_addr, wanted->dlpi_phdr = object->dlpi_phdr, wanted->dlpi_phnum = object->dlpi_phnum;
    return 1;
}

/* Offer each function in a loaded library's table to `choose`. The linker's lock is not held meanwhile. */
void linkage_patch(const char *library, Chooser choose, void *data)
{
    struct dl_phdr_info object = {.dlpi_name = library};
    if (dl_iterate_phdr(find_named, &object)) patch_library(&object, &(Patch){choose, data});
}

/* The GIL */

static PyThreadState *save_thread(void)
{
    if (in_program()) run_lock_release(this_thread);
    return PyEval_SaveThread();
}

static void restore_thread(PyThreadState *state)
{
    int saved = errno, ours = in_program();
    if (ours && holder != this_thread) run_lock_wait(this_thread);
    PyEval_RestoreThread(state);
    if (ours) run_lock_take(this_thread);
    errno = saved;
}

static PyGILState_STATE ensure_gil(void)
{
    PyGILState_STATE state = PyGILState_Ensure();
    if (in_program()) run_lock_take(this_thread);
    return state;
}

static void *choose_gil_function(const char *name, void **place, int imported, void *data)
{
    if (name[0] != 'P' || !imported) return NULL;
    return !strcmp(name, "PyEval_SaveThread")      ? (void *)save_thread
           : !strcmp(name, "PyEval_RestoreThread") ? (void *)restore_thread
           : !strcmp(name, "PyGILState_Ensure")    ? (void *)ensure_gil
                                                   : NULL;
}

/* Covers the libraries loaded since the last call. */
void follow_native_code(void)
{
    static LibraryWalk walk;
    dl_iterate_phdr(visit_if_new, &(Round){&walk, 0, patch_library, &(Patch){.choose = choose_gil_function}});
}
