#include "shim/memory/outside.h"

#include "shim/memory/accounts.h"
#include "shim/sense/nvml.h"
#include "shim/share/member.h"

/* What a process may hold without having allocated it: its context, code and local memory. */
#define MOST_CONTEXT_BYTES (1536 * DS_MIB)

/*
 * Without NVML, only what other DSpark processes publish is known. The same goes for an NVML that
 * charges this process for its managed memory: every fetch would look like a neighbour growing.
 */
void ds_outside_read(CUdevice device, uint64_t resident_bytes)
{
    static atomic_bool nvml_counts_managed;
    const struct ds_account account = ds_account_read(device);
    const uint64_t own = ds_account_immovable(&account);
    struct ds_gpu_usage usage;
    const bool is_read = !nvml_counts_managed && ds_nvml_usage(device, &usage);

    if (is_read && ds_less(usage.own_bytes, own) > ds_max(resident_bytes / 2, MOST_CONTEXT_BYTES))
        nvml_counts_managed = true;
    if (is_read && !nvml_counts_managed)
        ds_account_set_outside(device, ds_less(usage.all_bytes, own), own);
    else
        ds_account_set_outside(device,
                               ds_share_read_others(device).plain_bytes + account.total / 64, own);
}
