/* Lets other threads run while an extension module works without the GIL, as they would in plain Python.
 * Extensions call the GIL's functions through the dynamic linker's table, so this file patches that table. */
#include "recorder/native.h"

#include <link.h>
#include <sys/mman.h>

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

static void redirect(ElfW(Addr) base, const ElfW(Rela) *relocation, size_t size, const ElfW(Sym) *symbols, const char *names)
{
    for (; size >= sizeof *relocation; size -= sizeof *relocation, relocation++) {
        size_t symbol = ELF64_R_SYM(relocation->r_info);
        const char *name = names + symbols[symbol].st_name;
        if (!symbol || name[0] != 'P' || symbols[symbol].st_shndx != SHN_UNDEF) continue;
        void *ours = !strcmp(name, "PyEval_SaveThread")      ? (void *)save_thread
                     : !strcmp(name, "PyEval_RestoreThread") ? (void *)restore_thread
                     : !strcmp(name, "PyGILState_Ensure")    ? (void *)ensure_gil
                                                             : NULL;
        uintptr_t place = base + relocation->r_offset, page = (uintptr_t)sysconf(_SC_PAGESIZE);
        if (ours && mprotect((void *)(place & -page), page, PROT_READ | PROT_WRITE) == 0) *(void **)place = ours;
    }
}

static int visit(struct dl_phdr_info *object, size_t size, void *counted)
{
    static size_t visited; /* the linker only ever appends the objects that Python loads */
    if ((*(size_t *)counted)++ < visited) return 0;
    visited++;
    if (!*object->dlpi_name || strstr(object->dlpi_name, "replaytrace/runtime/")) return 0;
    for (int i = 0; i < object->dlpi_phnum; i++) {
        if (object->dlpi_phdr[i].p_type != PT_DYNAMIC) continue;
        ElfW(Addr) base = object->dlpi_addr, fields[DT_JMPREL + 1] = {0};
        for (const ElfW(Dyn) *field = (void *)(base + object->dlpi_phdr[i].p_vaddr); field->d_tag; field++)
            if (field->d_tag > 0 && field->d_tag <= DT_JMPREL) fields[field->d_tag] = field->d_un.d_ptr;
#define ADDRESS(tag) ((void *)(fields[tag] < base ? fields[tag] + base : fields[tag]))
        redirect(base, ADDRESS(DT_JMPREL), fields[DT_PLTRELSZ], ADDRESS(DT_SYMTAB), ADDRESS(DT_STRTAB));
        redirect(base, ADDRESS(DT_RELA), fields[DT_RELASZ], ADDRESS(DT_SYMTAB), ADDRESS(DT_STRTAB));
    }
    return 0;
}

/* Covers the libraries loaded since the last call. */
void follow_native_code(void)
{
    size_t counted = 0;
    dl_iterate_phdr(visit, &counted);
}
