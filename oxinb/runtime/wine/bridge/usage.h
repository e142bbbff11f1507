/* The video memory that this process uses. d3d12.dll keeps the count, and dxgi.dll reports it. */
#pragma once

#include "adapters.h"

/* For vkd3d to load Vulkan with, so that its allocations are counted. */
PFN_vkVoidFunction counting_instance_function(VkInstance instance, const char *name);

/* Exported by d3d12.dll. Leaves `info` as it is if the process has no device on that adapter. */
void WINAPI BridgeQueryMemory(const LUID *luid, DXGI_MEMORY_SEGMENT_GROUP group, DXGI_QUERY_VIDEO_MEMORY_INFO *info);

/* Sets the usage of one group of heaps, and its budget where the driver has one. */
void query_memory(const struct adapter_info *adapter, DXGI_MEMORY_SEGMENT_GROUP group,
                  DXGI_QUERY_VIDEO_MEMORY_INFO *info);
