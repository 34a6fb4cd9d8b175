/* Preloaded, stands in for a host whose one adapter is unit 3. */
#undef _FILE_OFFSET_BITS
#undef _TIME_BITS

#include <dlfcn.h>
#include <fnmatch.h>
#include <glob.h>

int glob(const char *pattern, int flags, int (*errfunc)(const char *, int), glob_t *pglob)
{
    static const char device[] = "/dev/hfi1_3";
    __typeof__(&glob) next = (__typeof__(&glob))dlsym(RTLD_NEXT, "glob");

    if (fnmatch(pattern, device, FNM_PATHNAME) == 0)
        return next(device, flags | GLOB_NOCHECK, errfunc, pglob);
    return next(pattern, flags, errfunc, pglob);
}
