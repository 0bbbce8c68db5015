/* Maps the address of a live object to what the recorder knows of it. The table holds no reference, because the
 * allocator reports each death. It is a radix tree, so neighbouring objects have neighbouring cells and nothing is rehashed. */
#include "native.h"

EntryPage **entry_pages[1 << 18];
Entry *entry_slabs[1 << 20];
uint32_t entry_count = 1; /* 0 means none */

static uint32_t free_entries;
static PyMemAllocatorEx allocator;
static destructor list_dealloc, dict_dealloc;

Entry *entry_add(uintptr_t key)
{
    EntryPage ***pages = &entry_pages[key >> 30 & 0x3ffff];
    if (!*pages) *pages = allocate(65536 * sizeof **pages);
    EntryPage **page = &(*pages)[key >> 14 & 0xffff];
    if (!*page) *page = allocate(sizeof **page);
    uint32_t index = free_entries;
    if (index) {
        free_entries = entry_at(index)->id;
        entry_at(index)->id = 0;
    } else {
        index = entry_count++;
        if (!entry_slabs[index >> 12]) entry_slabs[index >> 12] = allocate(4096 * sizeof(Entry));
    }
    (*page)->cells[key >> 4 & 1023] = index;
    (*page)->used[key >> 10 & 15] |= 1ULL << (key >> 4 & 63);
    return entry_at(index);
}

HOT int has_entry(uintptr_t key)
{
    EntryPage *page = entry_page(key);
    return page && page->used[key >> 10 & 15] >> (key >> 4 & 63) & 1;
}

static void release(uintptr_t key)
{
    EntryPage *page = entry_page(key);
    uint32_t *cell = &page->cells[key >> 4 & 1023];
    Entry *entry = entry_at(*cell);
    page->used[key >> 10 & 15] &= ~(1ULL << (key >> 4 & 63));
    for (uintptr_t object = key; object <= key + 32; object += 16) /* wherever it lies in its block */
        if (recent_place((PyObject *)object)->entry == entry) recent_place((PyObject *)object)->object = NULL;
    if (entry->role == ROLE_TYPE) type_forget(entry->data);
    if (entry->role == ROLE_GENERATOR) {
        Frame *frame = entry->data;
        if (frame->is_suspended) frame_free(frame);
        else frame->generator = NULL; /* its end went unseen, so a thread's stack still holds the frame */
    }
    *entry = (Entry){.id = free_entries};
    free_entries = *cell;
    *cell = 0;
}

inline void entry_drop(uintptr_t key)
{
    if (unlikely(has_entry(key))) release(key);
}

APART static void free_known_block(void *context, void *block)
{
    release((uintptr_t)block);
    allocator.free(context, block);
}

static void free_block(void *context, void *block)
{
    if (unlikely(has_entry((uintptr_t)block))) free_known_block(context, block);
    else allocator.free(context, block);
}

/* Dead lists and dicts go to free lists, which the allocator never hears of. */
static void free_list(PyObject *list)
{
    entry_drop(object_block(list));
    GUARDED_DEALLOC(list, free_list, list_dealloc);
}

static void free_dict(PyObject *dict)
{
    entry_drop(object_block(dict));
    GUARDED_DEALLOC(dict, free_dict, dict_dealloc);
}

void entries_start(void)
{
    if (list_dealloc) return;
    PyMem_GetAllocator(PYMEM_DOMAIN_OBJ, &allocator);
    PyMemAllocatorEx ours = allocator;
    ours.free = free_block;
    PyMem_SetAllocator(PYMEM_DOMAIN_OBJ, &ours);
    list_dealloc = PyList_Type.tp_dealloc;
    dict_dealloc = PyDict_Type.tp_dealloc;
    PyList_Type.tp_dealloc = free_list;
    PyDict_Type.tp_dealloc = free_dict;
}
