/* d3d12.dll that hands Direct3D 12 to the Linux build of libvkd3d, which can compile DXIL shaders. */
#define COBJMACROS
#define INITGUID
#include "usage.h"

#include <d3d12.h>
#include <stdlib.h>

#define VKD3D_NO_VULKAN_H
#define VKD3D_NO_WIN32_TYPES
#include <vkd3d.h>

static SRWLOCK lock = SRWLOCK_INIT; /* guards the four below */
static struct vkd3d_instance *instance;
static struct adapter_info adapters[MAX_ADAPTERS];
static unsigned adapter_count;
/* One device per adapter, as on Windows. One per session would leak over 100 MB each time. */
static IUnknown *devices[MAX_ADAPTERS];

/* vkd3d's threads signal Windows events, so Wine has to be the one that starts them. */
struct thread_start
{
    PFN_vkd3d_thread main;
    void *data;
};

static DWORD WINAPI run_thread(void *parameter)
{
    struct thread_start start = *(struct thread_start *)parameter;

    free(parameter);
    start.main(start.data);
    return 0;
}

static void *create_thread(PFN_vkd3d_thread main, void *data)
{
    struct thread_start *start = malloc(sizeof(*start));
    HANDLE thread;

    if (!start)
        return NULL;
    *start = (struct thread_start){main, data};
    if (!(thread = CreateThread(NULL, 0, run_thread, start, 0, NULL)))
        free(start);
    return thread;
}

static HRESULT join_thread(void *thread)
{
    WaitForSingleObject(thread, INFINITE);
    CloseHandle(thread);
    return S_OK;
}

static HRESULT signal_event(HANDLE event)
{
    return SetEvent(event) ? S_OK : E_FAIL;
}

static HRESULT create_instance(void)
{
    struct vkd3d_instance_create_info request = {
        .type = VKD3D_STRUCTURE_TYPE_INSTANCE_CREATE_INFO,
        .pfn_signal_event = signal_event,
        .pfn_create_thread = create_thread,
        .pfn_join_thread = join_thread,
        .wchar_size = sizeof(WCHAR),
        .pfn_vkGetInstanceProcAddr = counting_instance_function,
    };
    HRESULT result = vkd3d_create_instance(&request, &instance);

    if (SUCCEEDED(result))
        adapter_count = list_adapters(vkd3d_instance_get_vk_instance(instance), adapters);
    return result;
}

/* Finds or creates the device of the adapter with this LUID; with no LUID, of the first adapter. */
static HRESULT shared_device(const LUID *luid, D3D_FEATURE_LEVEL level, IUnknown **device)
{
    HRESULT result = instance ? S_OK : create_instance();
    unsigned i = 0;

    if (FAILED(result))
        return result;
    while (luid && i < adapter_count && !same_luid(adapters[i].desc.AdapterLuid, *luid))
        i++;
    if (i == adapter_count)
        return DXGI_ERROR_UNSUPPORTED;
    if (!devices[i])
    {
        struct vkd3d_device_create_info request = {
            .type = VKD3D_STRUCTURE_TYPE_DEVICE_CREATE_INFO,
            /* vkd3d does not know the compute-only levels below 11.0. */
            .minimum_feature_level = level < D3D_FEATURE_LEVEL_11_0 ? D3D_FEATURE_LEVEL_11_0 : level,
            .instance = instance,
            .vk_physical_device = adapters[i].device,
            .adapter_luid = adapters[i].desc.AdapterLuid,
        };
        result = vkd3d_create_device(&request, &IID_IUnknown, (void **)&devices[i]);
    }
    *device = devices[i];
    return result;
}

HRESULT WINAPI D3D12CreateDevice(IUnknown *adapter, D3D_FEATURE_LEVEL level, REFIID iid, void **out)
{
    DXGI_ADAPTER_DESC desc;
    IUnknown *device;
    HRESULT result;

    if (adapter)
    {
        IDXGIAdapter *dxgi_adapter;

        if (FAILED(IUnknown_QueryInterface(adapter, &IID_IDXGIAdapter, (void **)&dxgi_adapter)))
            return E_INVALIDARG;
        IDXGIAdapter_GetDesc(dxgi_adapter, &desc);
        IDXGIAdapter_Release(dxgi_adapter);
    }
    AcquireSRWLockExclusive(&lock);
    result = shared_device(adapter ? &desc.AdapterLuid : NULL, level, &device);
    ReleaseSRWLockExclusive(&lock);
    if (FAILED(result))
        return result;
    /* With no `out`, the caller only asks whether a device could be made. */
    return out ? IUnknown_QueryInterface(device, iid, out) : S_FALSE;
}

HRESULT WINAPI D3D12SerializeVersionedRootSignature(const D3D12_VERSIONED_ROOT_SIGNATURE_DESC *desc,
                                                    ID3DBlob **blob, ID3DBlob **errors)
{
    return vkd3d_serialize_versioned_root_signature(desc, blob, errors);
}

void WINAPI BridgeQueryMemory(const LUID *luid, DXGI_MEMORY_SEGMENT_GROUP group, DXGI_QUERY_VIDEO_MEMORY_INFO *info)
{
    AcquireSRWLockShared(&lock);
    for (unsigned i = 0; i < adapter_count; i++)
    {
        if (same_luid(adapters[i].desc.AdapterLuid, *luid))
            query_memory(&adapters[i], group, info);
    }
    ReleaseSRWLockShared(&lock);
}
