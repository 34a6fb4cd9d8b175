/* The model's temporary directory: for node N, "N/" holds its part of /dev, /sys and /proc. */
#ifndef MODEL_SYSFS_H
#define MODEL_SYSFS_H

struct unit;

void sysfs_make_root(void);
const char *sysfs_root(void);
void sysfs_remove_root(void);

void sysfs_add_node(unsigned node);
void sysfs_add_unit(const struct unit *unit);
void sysfs_show_port(const struct unit *unit);
void sysfs_show_levels(const struct unit *unit);
void sysfs_show_contexts(const struct unit *unit);

#endif
