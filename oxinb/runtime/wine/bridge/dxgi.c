/* dxgi.dll with no display: it lists Vulkan's devices as adapters. Its objects live as long as the process. */
#define INITGUID
#include "usage.h"

#include <malloc.h>
#include <string.h>
#include <sys/mman.h>

/* A method's place in its COM table. */
#define SLOT(table, method) (offsetof(table, method) / sizeof(void *))
#define FACTORY_METHOD(name) factory_methods[SLOT(IDXGIFactory6Vtbl, name)]
#define ADAPTER_METHOD(name) adapter_methods[SLOT(IDXGIAdapter3Vtbl, name)]

struct adapter
{
    void **methods;
    struct adapter_info info;
};

static void *factory_methods[sizeof(IDXGIFactory6Vtbl) / sizeof(void *)];
static void *adapter_methods[sizeof(IDXGIAdapter3Vtbl) / sizeof(void *)];
static struct { void **methods; } factory = {factory_methods};
static struct adapter adapters[MAX_ADAPTERS];
static unsigned adapter_count;

/* The caller cleans the stack on x86-64, so one function can stand for methods of any signature. */
static HRESULT WINAPI not_implemented(void *self)
{
    return E_NOTIMPL;
}

static ULONG WINAPI keep_alive(void *self)
{
    return 1;
}

static HRESULT query(void *self, const IID *const *supported, REFIID iid, void **out)
{
    while (*supported && !IsEqualGUID(*supported, iid))
        supported++;
    *out = *supported ? self : NULL;
    return *out ? S_OK : E_NOINTERFACE;
}

static HRESULT WINAPI adapter_query(struct adapter *self, REFIID iid, void **out)
{
    static const IID *const supported[] = {
        &IID_IUnknown,      &IID_IDXGIObject,   &IID_IDXGIAdapter, &IID_IDXGIAdapter1,
        &IID_IDXGIAdapter2, &IID_IDXGIAdapter3, NULL,
    };
    return query(self, supported, iid, out);
}

static HRESULT WINAPI adapter_desc(struct adapter *self, DXGI_ADAPTER_DESC *desc)
{
    memcpy(desc, &self->info.desc, sizeof(*desc)); /* each version of the struct extends the one before */
    return S_OK;
}

static HRESULT WINAPI adapter_desc1(struct adapter *self, DXGI_ADAPTER_DESC1 *desc)
{
    *desc = self->info.desc;
    return S_OK;
}

static HRESULT WINAPI adapter_driver_version(struct adapter *self, REFGUID guid, LARGE_INTEGER *version)
{
    if (version)
        *version = self->info.driver_version;
    return S_OK;
}

static HRESULT WINAPI adapter_memory(struct adapter *self, UINT node, DXGI_MEMORY_SEGMENT_GROUP group,
                                     DXGI_QUERY_VIDEO_MEMORY_INFO *memory)
{
    const DXGI_ADAPTER_DESC1 *desc = &self->info.desc;
    HMODULE d3d12 = GetModuleHandleA("d3d12.dll"); /* until that is loaded, nothing is allocated */
    typeof(BridgeQueryMemory) *ask = d3d12 ? (void *)GetProcAddress(d3d12, "BridgeQueryMemory") : NULL;

    *memory = (DXGI_QUERY_VIDEO_MEMORY_INFO){
        .Budget = group == DXGI_MEMORY_SEGMENT_GROUP_LOCAL ? desc->DedicatedVideoMemory : desc->SharedSystemMemory,
    };
    if (ask)
        ask(&desc->AdapterLuid, group, memory);
    return S_OK;
}

static HRESULT WINAPI factory_query(void *self, REFIID iid, void **out)
{
    static const IID *const supported[] = {
        &IID_IUnknown,      &IID_IDXGIObject,   &IID_IDXGIFactory,  &IID_IDXGIFactory1, &IID_IDXGIFactory2,
        &IID_IDXGIFactory3, &IID_IDXGIFactory4, &IID_IDXGIFactory5, &IID_IDXGIFactory6, NULL,
    };
    return query(self, supported, iid, out);
}

static HRESULT WINAPI adapter_by_index(void *self, UINT index, void **out)
{
    *out = index < adapter_count ? &adapters[index] : NULL;
    return *out ? S_OK : DXGI_ERROR_NOT_FOUND;
}

/* The list is in order of performance already, and oxinb asks for no other. */
static HRESULT WINAPI adapter_by_preference(void *self, UINT index, DXGI_GPU_PREFERENCE preference, REFIID iid,
                                            void **out)
{
    *out = NULL;
    return index < adapter_count ? adapter_query(&adapters[index], iid, out) : DXGI_ERROR_NOT_FOUND;
}

static HRESULT WINAPI adapter_by_luid(void *self, LUID luid, REFIID iid, void **out)
{
    for (unsigned i = 0; i < adapter_count; i++)
    {
        if (same_luid(adapters[i].info.desc.AdapterLuid, luid))
            return adapter_query(&adapters[i], iid, out);
    }
    *out = NULL;
    return DXGI_ERROR_NOT_FOUND;
}

static void fill_method_tables(void)
{
    for (unsigned i = 0; i < ARRAYSIZE(factory_methods); i++)
        factory_methods[i] = not_implemented;
    FACTORY_METHOD(QueryInterface) = factory_query;
    FACTORY_METHOD(AddRef) = FACTORY_METHOD(Release) = keep_alive;
    FACTORY_METHOD(EnumAdapters) = FACTORY_METHOD(EnumAdapters1) = adapter_by_index;
    FACTORY_METHOD(EnumAdapterByLuid) = adapter_by_luid;
    FACTORY_METHOD(EnumAdapterByGpuPreference) = adapter_by_preference;

    for (unsigned i = 0; i < ARRAYSIZE(adapter_methods); i++)
        adapter_methods[i] = not_implemented;
    ADAPTER_METHOD(QueryInterface) = adapter_query;
    ADAPTER_METHOD(AddRef) = ADAPTER_METHOD(Release) = keep_alive;
    ADAPTER_METHOD(GetDesc) = adapter_desc;
    ADAPTER_METHOD(GetDesc1) = adapter_desc1;
    ADAPTER_METHOD(CheckInterfaceSupport) = adapter_driver_version;
    ADAPTER_METHOD(QueryVideoMemoryInfo) = adapter_memory;
}

static BOOL WINAPI initialize(INIT_ONCE *once, void *parameter, void **context)
{
    VkApplicationInfo application = {.sType = VK_STRUCTURE_TYPE_APPLICATION_INFO, .apiVersion = VK_API_VERSION_1_1};
    VkInstanceCreateInfo request = {.sType = VK_STRUCTURE_TYPE_INSTANCE_CREATE_INFO, .pApplicationInfo = &application};
    struct adapter_info found[MAX_ADAPTERS];
    VkInstance instance; /* never destroyed: that would unload the drivers just before d3d12 needs them */

    fill_method_tables();
    if (vkCreateInstance(&request, NULL, &instance) == VK_SUCCESS)
        adapter_count = list_adapters(instance, found);
    for (unsigned i = 0; i < adapter_count; i++)
        adapters[i] = (struct adapter){adapter_methods, found[i]};
    return TRUE;
}

HRESULT WINAPI CreateDXGIFactory2(UINT flags, REFIID iid, void **out)
{
    static INIT_ONCE once = INIT_ONCE_STATIC_INIT;

    InitOnceExecuteOnce(&once, initialize, NULL, NULL);
    return factory_query(&factory, iid, out);
}

HRESULT WINAPI CreateDXGIFactory1(REFIID iid, void **out)
{
    return CreateDXGIFactory2(0, iid, out);
}

HRESULT WINAPI CreateDXGIFactory(REFIID iid, void **out)
{
    return CreateDXGIFactory2(0, iid, out);
}

/* Windows' heap gives freed pages back. Wine's and glibc's keep them, and what reuses them seems to take no memory. */
void WINAPI BridgeReturnFreeMemory(void)
{
    const ULONG_PTR page = 4096, margin = 64; /* the heap keeps its links at both ends of a free block */
    PROCESS_HEAP_ENTRY block = {0};
    HANDLE heap = GetProcessHeap();
    ULONG_PTR committed_end = 0;

    HeapLock(heap);
    while (HeapWalk(heap, &block))
    {
        ULONG_PTR start = ((ULONG_PTR)block.lpData + margin + page - 1) & -page;
        ULONG_PTR end = ((ULONG_PTR)block.lpData + block.cbData - margin) & -page;

        if (block.wFlags & PROCESS_HEAP_REGION)
            committed_end = (ULONG_PTR)block.lpData + block.Region.dwCommittedSize;
        /* Wine's size for a region's last block can wrap around. */
        else if (!block.wFlags && start < end && end <= committed_end)
            madvise((void *)start, end - start, MADV_DONTNEED);
    }
    HeapUnlock(heap);
    malloc_trim(0);
}
