#include "tid.h"
#include "rules.h"
#include "stats.h"
#include "user_memory.h"

#include <errno.h>
#include <inttypes.h>

enum { MAX_ENTRIES = 2048, MAX_PINNED_PAGES = (256 << 20) / PAGE, RUN_ORDERS = 10 };

static bool is_cached(void)
{
    return !(options.flags & HFI1_CAP_TID_UNMAP);
}

static uint32_t tidinfo_of(const struct context *context, const struct tid_entry *entry)
{
    unsigned index = entry - context->tids;

    return index / 2 << 22 | (1 + index % 2) << 20 | entry->pages;
}

static bool overlaps(const struct tid_entry *entry, uint64_t address, uint64_t length)
{
    return address < entry->address + (uint64_t)entry->pages * PAGE &&
           entry->address < address + length;
}

static unsigned quota(const struct file *file)
{
    unsigned sharers = is_cached() ? context_sharers(file->context) : 1;

    return options.tids / sharers + (file->sub < options.tids % sharers);
}

static bool may_pin(const struct file *file, unsigned pages)
{
    unsigned of_process = pages, of_file = file->tid_pages + pages;

    if (options.memlock == NO_MEMLOCK_LIMIT)
        return of_file <= MAX_PINNED_PAGES;
    for (const struct file *other = files_first(); other; other = other->next)
        of_process += other->owner == file->owner ? other->tid_pages : 0;
    return of_file <= smaller(MAX_PINNED_PAGES, options.memlock / PAGE / (4 * options.contexts)) &&
           of_process <= options.memlock / PAGE;
}

/* Older drivers stop at the first page that is registered already. */
static unsigned pages_before_registered(const struct file *file, uint64_t address, unsigned pages)
{
    for (unsigned i = 0; i < options.tids && pages; i++) {
        const struct tid_entry *entry = &file->context->tids[i];
        if (entry->file == file && overlaps(entry, address, (uint64_t)pages * PAGE))
            pages = entry->address > address ? (entry->address - address) / PAGE : 0;
    }
    return pages;
}

/* Returns the number of pages that can be registered, or a negative errno. */
static int pin(const struct file *file, pid_t pid, uint64_t address, unsigned pages)
{
    uint64_t length = (uint64_t)pages * PAGE;
    int error = file_check_pin(file, pid, address, length);

    if (error)
        return error;
    if (options.quirks & QUIRK_SINGLE_PIN && is_cached())
        pages = pages_before_registered(file, address, pages);
    if (!may_pin(file, length / PAGE))
        error = -ENOMEM;
    else if (!pages || !user_pages_exist(pid, address, pages) ||
             (options.quirks & QUIRK_NO_FILE_TIDS &&
              user_range_shares_disk_file(pid, address, length)))
        error = -EFAULT;
    stats.refused_pins += error != 0;
    return error ? error : (int)pages;
}

static unsigned next_run(unsigned pages_left)
{
    unsigned run = options.tid_pages ? options.tid_pages : 1U << random_below(RUN_ORDERS);

    while (run > pages_left)
        run /= 2;
    return run;
}

static void widen(struct range *range, uint64_t start, uint64_t end)
{
    if (!range->end || start < range->start)
        range->start = start;
    if (end > range->end)
        range->end = end;
}

/* Takes the lowest free entries, which exposes a client to late packets the most.  Returns how many
 * it took, and the bytes they map in *@length. */
static unsigned program(struct file *file, uint64_t address, unsigned pages, uint32_t *words,
                        uint32_t *length)
{
    unsigned count = 0, done = 0, limit = quota(file);

    for (unsigned i = 0; i < options.tids && done < pages && file->tid_entries < limit; i++) {
        struct tid_entry *entry = &file->context->tids[i];
        if (entry->file)
            continue;
        *entry = (struct tid_entry){ .file = file,
                                     .address = address + (uint64_t)done * PAGE,
                                     .pages = next_run(pages - done) };
        words[count++] = tidinfo_of(file->context, entry);
        done += entry->pages;
        file->tid_entries++;
    }
    file->tid_pages += done;
    if (count) {
        *length = done * PAGE;
        widen(&file->page->pinned, address, address + *length);
    }
    return count;
}

static void clear(struct tid_entry *entry)
{
    struct file *file = entry->file;

    file->tid_pages -= entry->pages;
    if (!--file->tid_entries)
        file->page->pinned.end = 0;
    entry->file = NULL;
}

/* For TIDCtrl 1 or 2. */
static unsigned entry_index(uint32_t word)
{
    return 2 * tidinfo_pair(word) + tidinfo_control(word) - 1;
}

int tids_update(struct file *file, pid_t pid, struct hfi1_tid_info *info)
{
    uint32_t words[MAX_ENTRIES];
    unsigned pages = round_up(info->length, PAGE) / PAGE;

    if (info->vaddr % PAGE || !pages)
        return rule_broken(RULE_TID_RANGE, pid, "%u bytes at %#llx", info->length, info->vaddr);
    if (pages > options.tids)
        return rule_broken(RULE_TID_TOO_MANY, pid, "%u pages, %u entries", pages, options.tids);
    int pinned = pin(file, pid, info->vaddr, pages);
    if (pinned < 0)
        return pinned;

    unsigned count = program(file, info->vaddr, pinned, words, &info->length);
    if (!count && options.quirks & QUIRK_OLD_TIDS) {
        stats.leaked_pages += pinned;
        return 0;
    }
    if (!count)
        return -ENOSPC;
    if (copy_to_user(pid, info->tidlist, words, count * sizeof(*words))) {
        while (count)
            clear(&file->context->tids[entry_index(words[--count])]);
        return -EFAULT;
    }
    info->tidcnt = count;
    stats.tid_updates++;
    return 0;
}

int tids_free(struct file *file, pid_t pid, struct hfi1_tid_info *info)
{
    uint32_t words[MAX_ENTRIES];

    if (info->tidcnt > file->tid_entries)
        return rule_broken(RULE_TID_FREE_WORD, pid, "%u words, and %u entries are held",
                           info->tidcnt, file->tid_entries);
    if (copy_from_user(pid, words, info->tidlist, info->tidcnt * sizeof(*words)))
        return -EFAULT;
    for (unsigned i = 0; i < info->tidcnt; i++) {
        unsigned control = tidinfo_control(words[i]);
        if (control == 0 || control == 3 || entry_index(words[i]) >= options.tids)
            return rule_broken(RULE_TID_FREE_WORD, pid, "word %u is %#x", i, words[i]);
        struct tid_entry *entry = &file->context->tids[entry_index(words[i])];
        if (entry->file != file)
            return rule_broken(RULE_TID_FREE_UNMAPPED, pid, "word %u is %#x", i, words[i]);
        clear(entry);
    }
    return 0;
}

int tids_read_invalidated(struct file *file, pid_t pid, struct hfi1_tid_info *info)
{
    if (!is_cached())
        return rule_broken(RULE_TID_INVAL_UNMAP, pid, "context %u", file->context->number);
    info->tidcnt = file->invalidated_count;
    file->invalidated_count = 0;
    *file->events &= ~HFI1_EVENT_TID_MMU_NOTIFY;
    return copy_to_user(pid, info->tidlist, file->invalidated, info->tidcnt * sizeof(uint32_t));
}

void tids_free_all(struct file *file)
{
    for (unsigned i = 0; i < options.tids; i++)
        if (file->context->tids[i].file == file)
            clear(&file->context->tids[i]);
}

static void invalidate(struct tid_entry *entry)
{
    struct file *file = entry->file;

    entry->invalidated = true;
    entry->disabled = !(options.quirks & QUIRK_OLD_TIDS);
    stats.tid_invalidations++;
    if (file->invalidated_count == options.tids)
        return;
    file->invalidated[file->invalidated_count++] = tidinfo_of(file->context, entry);
    if (file->invalidated_count == 1)
        *file->events |= HFI1_EVENT_TID_MMU_NOTIFY;
}

static void lose_pages(struct tid_entry *entry, uint64_t address, uint64_t length, bool reported)
{
    for (unsigned page = 0; page < entry->pages; page++)
        if (entry->address + (uint64_t)page * PAGE - address < length)
            entry->stale[page / 64] |= UINT64_C(1) << page % 64;
    if ((reported || options.quirks & QUIRK_OLD_TIDS) && is_cached() && !entry->invalidated)
        invalidate(entry);
}

void tids_lose_pages(pid_t pid, uint64_t address, uint64_t length, bool reported)
{
    for (struct file *file = files_first(); file; file = file->next) {
        for (unsigned i = 0; file->owner == pid && i < options.tids; i++) {
            struct tid_entry *entry = &file->context->tids[i];
            if (entry->file == file && overlaps(entry, address, length))
                lose_pages(entry, address, length, reported);
        }
    }
}

/* The kernel raises the event before an address can be used again, but this comes late.  So the
 * event goes up first, and an entry whose pages are back by then is spared: it may be in use. */
static void lose_pages_late(struct tid_entry *entry, uint64_t address, uint64_t length)
{
    struct file *file = entry->file;

    if (is_cached())
        *file->events |= HFI1_EVENT_TID_MMU_NOTIFY;
    if (!user_pages_exist(file->owner, entry->address, entry->pages))
        lose_pages(entry, address, length, true);
    if (!file->invalidated_count)
        *file->events &= ~HFI1_EVENT_TID_MMU_NOTIFY;
}

void tids_have_lost_pages(pid_t pid, uint64_t address, uint64_t length)
{
    for (struct file *file = files_first(); file; file = file->next) {
        for (unsigned i = 0; file->owner == pid && i < options.tids; i++) {
            struct tid_entry *entry = &file->context->tids[i];
            if (entry->file == file && !entry->invalidated && overlaps(entry, address, length))
                lose_pages_late(entry, address, length);
        }
    }
}

static const struct tid_entry *first_entry(const struct context *context,
                                           const struct packet *packet)
{
    unsigned index =
        2 * packet_get(packet, KDETH_TID_PAIR) + (packet_get(packet, KDETH_TID_CONTROL) == 2);

    return index < options.tids ? &context->tids[index] : NULL;
}

bool tids_accept(const struct context *context, const struct packet *packet)
{
    const struct tid_entry *entry = first_entry(context, packet);
    unsigned count = packet_get(packet, KDETH_TID_CONTROL) == 3 ? 2 : 1, pages = 0;

    for (unsigned i = 0; entry && i < count; i++) {
        if (!entry[i].file || entry[i].disabled)
            return false;
        pages += entry[i].pages;
    }
    return entry && pages <= MAX_RUN_PAGES &&
           packet_tid_offset(packet) + packet->length <= pages * PAGE;
}

static bool is_stale(const struct tid_entry *entry, unsigned offset)
{
    return entry->stale[offset / PAGE / 64] >> offset / PAGE % 64 & 1;
}

/* Returns whether the process can see all of it. */
static bool store_in_entry(const struct tid_entry *entry, unsigned offset, const uint8_t *bytes,
                           unsigned length)
{
    bool seen = true;

    for (unsigned start = offset, end = offset + length, stop; start < end; start = stop) {
        bool stale = is_stale(entry, start);
        for (stop = start; stop < end && is_stale(entry, stop) == stale;)
            stop = smaller(round_up(stop + 1, PAGE), end);
        seen &= !stale && (user_write(entry->file->owner, entry->address + start,
                                      bytes + (start - offset), stop - start) ||
                           errno != EFAULT);
    }
    return seen;
}

void tids_store(const struct context *context, const struct packet *packet)
{
    const struct tid_entry *entry = first_entry(context, packet);
    unsigned offset = packet_tid_offset(packet), size = entry->pages * PAGE;
    unsigned in_first = offset < size ? smaller(packet->length, size - offset) : 0;
    bool seen = store_in_entry(entry, offset, packet->payload, in_first);

    if (in_first < packet->length)
        seen &= store_in_entry(entry + 1, offset + in_first - size, packet->payload + in_first,
                               packet->length - in_first);
    stats.tid_packets++;
    if (!seen && !stats.stale_tid_packets++)
        say("process %d: data for %#" PRIx64 " went through a stale TID, to a page that the "
            "process no longer sees",
            entry->file->owner, entry->address + offset);
}
