/* Intel's libpsm2 11.2.185 will not start, even for shared memory alone, unless it can stat() an
 * adapter. Preloaded beside it, this lets it. */
#undef _FILE_OFFSET_BITS
#undef _TIME_BITS

#include <fcntl.h>
#include <stdbool.h>
#include <string.h>
#include <sys/stat.h>

int stat(const char *restrict file, struct stat *restrict buf)
{
    const char *name = strrchr(file, '/');
    bool is_adapter = name && !strcmp(name, "/hfi1_0");
    int result = fstatat(AT_FDCWD, file, buf, 0);

    return result && is_adapter ? fstatat(AT_FDCWD, "/dev", buf, 0) : result;
}
