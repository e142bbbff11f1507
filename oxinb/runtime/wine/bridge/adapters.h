/* Vulkan's physical devices, described as DXGI adapters. Compiled into both libraries. */
#pragma once

/* These are calls into Linux libraries: with _WIN32, Vulkan would declare the Windows convention. */
#pragma push_macro("_WIN32")
#undef _WIN32
#include <vulkan/vulkan_core.h>
#pragma pop_macro("_WIN32")

#include <windows.h>
#include <dxgi1_6.h>

#define MAX_ADAPTERS 32

struct adapter_info
{
    VkPhysicalDevice device; /* valid as long as the instance is */
    VkPhysicalDeviceType type;
    DXGI_ADAPTER_DESC1 desc;
    LARGE_INTEGER driver_version;
};

/* Fills `adapters`, discrete GPUs first and software devices last, and returns their number. */
unsigned list_adapters(VkInstance instance, struct adapter_info adapters[MAX_ADAPTERS]);

static inline BOOL same_luid(LUID a, LUID b)
{
    return a.LowPart == b.LowPart && a.HighPart == b.HighPart;
}
