#include "usage.h"

#include <pthread.h>
#include <search.h>
#include <stdlib.h>
#include <string.h>

struct allocation
{
    VkDeviceMemory memory;
    VkDeviceSize size;
    uint32_t heap;
};

struct account
{
    VkPhysicalDevice physical;
    VkDevice device;
    VkPhysicalDeviceMemoryProperties properties;
    BOOL has_budget;
    void *allocations; /* a search tree */
    VkDeviceSize allocated[VK_MAX_MEMORY_HEAPS];
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct account accounts[MAX_ADAPTERS];

/* The adapter's account, or else the first that is free. */
static struct account *account_of_adapter(VkPhysicalDevice physical)
{
    struct account *account = accounts;

    while (account->physical && account->physical != physical && account < accounts + MAX_ADAPTERS - 1)
        account++;
    return account;
}

/* Every device comes from create_device, so it has one. */
static struct account *account_of_device(VkDevice device)
{
    struct account *account = accounts;

    while (account->device != device)
        account++;
    return account;
}

static int by_handle(const void *a, const void *b)
{
    return memcmp(a, b, sizeof(VkDeviceMemory));
}

static BOOL has_extension(VkPhysicalDevice physical, const char *name)
{
    VkExtensionProperties *extensions;
    uint32_t count = 0;
    BOOL found = FALSE;

    vkEnumerateDeviceExtensionProperties(physical, NULL, &count, NULL);
    if (!(extensions = calloc(count, sizeof(*extensions))))
        return FALSE;
    vkEnumerateDeviceExtensionProperties(physical, NULL, &count, extensions);
    for (uint32_t i = 0; i < count; i++)
        found |= !strcmp(extensions[i].extensionName, name);
    free(extensions);
    return found;
}

static VkResult create_device(VkPhysicalDevice physical, const VkDeviceCreateInfo *request,
                              const VkAllocationCallbacks *callbacks, VkDevice *device)
{
    VkResult result = vkCreateDevice(physical, request, callbacks, device);
    struct account account = {.physical = physical};

    if (result != VK_SUCCESS)
        return result;
    account.device = *device;
    account.has_budget = has_extension(physical, VK_EXT_MEMORY_BUDGET_EXTENSION_NAME);
    vkGetPhysicalDeviceMemoryProperties(physical, &account.properties);
    pthread_mutex_lock(&lock);
    *account_of_adapter(physical) = account;
    pthread_mutex_unlock(&lock);
    return result;
}

static VkResult allocate_memory(VkDevice device, const VkMemoryAllocateInfo *request,
                                const VkAllocationCallbacks *callbacks, VkDeviceMemory *memory)
{
    struct allocation *made = malloc(sizeof(*made));
    VkResult result = made ? vkAllocateMemory(device, request, callbacks, memory) : VK_ERROR_OUT_OF_HOST_MEMORY;
    struct account *account;

    if (result != VK_SUCCESS)
    {
        free(made);
        return result;
    }
    pthread_mutex_lock(&lock);
    account = account_of_device(device);
    *made = (struct allocation){*memory, request->allocationSize,
                                account->properties.memoryTypes[request->memoryTypeIndex].heapIndex};
    tsearch(made, &account->allocations, by_handle);
    account->allocated[made->heap] += made->size;
    pthread_mutex_unlock(&lock);
    return result;
}

static void free_memory(VkDevice device, VkDeviceMemory memory, const VkAllocationCallbacks *callbacks)
{
    struct allocation **node;
    struct account *account;

    pthread_mutex_lock(&lock);
    account = account_of_device(device);
    if ((node = tfind(&memory, &account->allocations, by_handle)))
    {
        struct allocation *freed = *node;

        account->allocated[freed->heap] -= freed->size;
        tdelete(freed, &account->allocations, by_handle);
        free(freed);
    }
    pthread_mutex_unlock(&lock);
    vkFreeMemory(device, memory, callbacks);
}

static PFN_vkVoidFunction counting_device_function(VkDevice device, const char *name)
{
    if (!strcmp(name, "vkAllocateMemory"))
        return (PFN_vkVoidFunction)allocate_memory;
    if (!strcmp(name, "vkFreeMemory"))
        return (PFN_vkVoidFunction)free_memory;
    return vkGetDeviceProcAddr(device, name);
}

PFN_vkVoidFunction counting_instance_function(VkInstance instance, const char *name)
{
    if (!strcmp(name, "vkCreateDevice"))
        return (PFN_vkVoidFunction)create_device;
    if (!strcmp(name, "vkGetDeviceProcAddr"))
        return (PFN_vkVoidFunction)counting_device_function;
    return vkGetInstanceProcAddr(instance, name);
}

void query_memory(const struct adapter_info *adapter, DXGI_MEMORY_SEGMENT_GROUP group,
                  DXGI_QUERY_VIDEO_MEMORY_INFO *info)
{
    VkPhysicalDeviceMemoryBudgetPropertiesEXT driver = {VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_MEMORY_BUDGET_PROPERTIES_EXT};
    VkPhysicalDeviceMemoryProperties2 query = {VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_MEMORY_PROPERTIES_2, &driver};
    struct account account;
    UINT64 budget = 0;

    pthread_mutex_lock(&lock);
    account = *account_of_adapter(adapter->device);
    pthread_mutex_unlock(&lock);
    /* A GPU's driver also knows of its padding and its shaders. lavapipe would answer for the whole machine. */
    if (account.has_budget && adapter->type != VK_PHYSICAL_DEVICE_TYPE_CPU)
        vkGetPhysicalDeviceMemoryProperties2(adapter->device, &query);
    for (uint32_t i = 0; i < account.properties.memoryHeapCount; i++)
    {
        BOOL is_local = !!(account.properties.memoryHeaps[i].flags & VK_MEMORY_HEAP_DEVICE_LOCAL_BIT);

        if (is_local == (group == DXGI_MEMORY_SEGMENT_GROUP_LOCAL))
        {
            info->CurrentUsage += max(account.allocated[i], driver.heapUsage[i]);
            budget += driver.heapBudget[i];
        }
    }
    if (budget)
        info->Budget = budget;
}
