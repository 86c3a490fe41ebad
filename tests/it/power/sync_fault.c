// A library for LD_PRELOAD that follows the number in the file `sync-fault`. With 0, a sync only
// pretends to work. With any other N, the process is killed in place of its Nth sync.

#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <sys/syscall.h>
#include <unistd.h>

static atomic_int syncs;

static int sync_or_fail(long call, int descriptor) {
    int fault = -1;
    FILE *file = fopen("sync-fault", "r");
    if (file) {
        if (fscanf(file, "%d", &fault) != 1) fault = -1;
        fclose(file);
    }
    if (++syncs == fault) raise(SIGKILL);
    return fault == 0 ? 0 : syscall(call, descriptor);
}

int fsync(int descriptor) { return sync_or_fail(SYS_fsync, descriptor); }
int fdatasync(int descriptor) { return sync_or_fail(SYS_fdatasync, descriptor); }
