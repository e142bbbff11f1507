#include "adapters.h"

#include <stdio.h>
#include <string.h>

#define VENDOR_NVIDIA 0x10de
#define DESCRIPTION_LENGTH 128

/* dxgi and d3d12 have a Vulkan instance each. A hash of the UUIDs (FNV-1a) names a device in both. */
static LUID luid_of(const VkPhysicalDeviceIDProperties *ids)
{
    uint64_t hash = 0xcbf29ce484222325;

    for (unsigned i = 0; i < VK_UUID_SIZE; i++)
    {
        hash = (hash ^ ids->deviceUUID[i]) * 0x100000001b3;
        hash = (hash ^ ids->driverUUID[i]) * 0x100000001b3;
    }
    return (LUID){.LowPart = (DWORD)hash, .HighPart = (LONG)(hash >> 33)};
}

/* Windows packs a driver's version as four 16-bit parts. NVIDIA does not use Vulkan's usual packing. */
static LONGLONG driver_version_of(const VkPhysicalDeviceProperties *properties)
{
    uint64_t packed = properties->driverVersion, major = packed >> 22;

    if (properties->vendorID == VENDOR_NVIDIA)
        return major << 48 | (packed >> 14 & 0xff) << 32 | (packed >> 6 & 0xff) << 16 | (packed & 0x3f);
    return major << 48 | (packed >> 12 & 0x3ff) << 32 | (packed & 0xfff) << 16;
}

static void describe_memory(VkPhysicalDevice device, DXGI_ADAPTER_DESC1 *desc)
{
    VkPhysicalDeviceMemoryProperties memory;

    vkGetPhysicalDeviceMemoryProperties(device, &memory);
    for (unsigned i = 0; i < memory.memoryHeapCount; i++)
    {
        VkMemoryHeap heap = memory.memoryHeaps[i];

        if (heap.flags & VK_MEMORY_HEAP_DEVICE_LOCAL_BIT)
            desc->DedicatedVideoMemory += heap.size;
        else
            desc->SharedSystemMemory += heap.size;
    }
}

static struct adapter_info describe(VkPhysicalDevice device)
{
    VkPhysicalDeviceIDProperties ids = {.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_ID_PROPERTIES};
    VkPhysicalDeviceProperties2 query = {.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PROPERTIES_2, .pNext = &ids};
    const VkPhysicalDeviceProperties *properties = &query.properties;
    struct adapter_info adapter = {.device = device};
    char name[DESCRIPTION_LENGTH];

    vkGetPhysicalDeviceProperties2(device, &query);
    adapter.type = properties->deviceType;
    adapter.driver_version.QuadPart = driver_version_of(properties);
    adapter.desc.VendorId = properties->vendorID; /* DirectML picks its shaders by this */
    adapter.desc.DeviceId = properties->deviceID;
    adapter.desc.AdapterLuid = luid_of(&ids);
    describe_memory(device, &adapter.desc);

    /* ONNX Runtime refuses an adapter with DXGI_ADAPTER_FLAG_SOFTWARE, so the name says it instead. */
    snprintf(name, sizeof(name), "%.116s%s", properties->deviceName,
             adapter.type == VK_PHYSICAL_DEVICE_TYPE_CPU ? " (software)" : "");
    MultiByteToWideChar(CP_UTF8, 0, name, -1, adapter.desc.Description, DESCRIPTION_LENGTH);
    return adapter;
}

unsigned list_adapters(VkInstance instance, struct adapter_info adapters[MAX_ADAPTERS])
{
    static const VkPhysicalDeviceType fastest_first[] = {
        VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU, VK_PHYSICAL_DEVICE_TYPE_INTEGRATED_GPU,
        VK_PHYSICAL_DEVICE_TYPE_VIRTUAL_GPU,  VK_PHYSICAL_DEVICE_TYPE_OTHER,
        VK_PHYSICAL_DEVICE_TYPE_CPU,
    };
    VkPhysicalDevice devices[MAX_ADAPTERS];
    uint32_t device_count = MAX_ADAPTERS;
    unsigned count = 0;

    if (vkEnumeratePhysicalDevices(instance, &device_count, devices) < 0)
        return 0;
    for (unsigned rank = 0; rank < ARRAYSIZE(fastest_first); rank++)
    {
        for (unsigned i = 0; i < device_count; i++)
        {
            struct adapter_info adapter = describe(devices[i]);

            if (adapter.type == fastest_first[rank])
                adapters[count++] = adapter;
        }
    }
    return count;
}
