#include "host/fastfile/fuse_server.h"

#define FUSE_USE_VERSION 35

#include <errno.h>
#include <fuse_lowlevel.h>
#include <limits.h>
#include <poll.h>
#include <signal.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/fs.h"
#include "sys/fuse_mount.h"
#include "sys/procfs.h"
#include "sys/thread.h"

#define VALID_SECONDS 1e9

enum {
    THREADS = 4,          /* each may wait for the disk, but none for the store */
    READS_AT_ONCE = 1024, /* the kernel's own limit of 12 would hold a 13th reader back */
    EAGER_NODES = 200000, /* in a smaller tree, listing a folder gives all its attributes */
    SECTOR_BYTES = 512,
    BLOCK_BYTES = 4096,
    PREFERRED_READ_BYTES = 128 << 10,
};

struct fuse_server {
    const struct object_tree *tree;
    struct object_reader *reader;
    int listener;
    int stop; /* an eventfd */
    pthread_t first_thread;
    struct fuse_mount mount;
    struct fuse_session *session;
    atomic_uint capabilities; /* the kernel's */
};

struct request {
    struct object_read read;
    fuse_req_t handle;
};

static uint32_t node_of(fuse_ino_t inode)
{
    return (uint32_t)(inode - FUSE_ROOT_ID);
}

static struct fuse_entry_param entry_of(const struct fuse_server *server, uint32_t node)
{
    int64_t size = object_tree_size(server->tree, node);
    int64_t modified_ms = MAX(object_tree_modified_ms(server->tree, node), 0);
    const struct timespec time = {modified_ms / SECOND_MS,
                                  modified_ms % SECOND_MS * MILLISECOND_NS};
    return (struct fuse_entry_param){
        .ino = node + FUSE_ROOT_ID,
        .attr = {.st_ino = node + FUSE_ROOT_ID,
                 .st_mode =
                     server->tree->nodes.items[node].is_folder ? S_IFDIR | 0755 : S_IFREG | 0644,
                 .st_nlink = 1, /* which tells `find` that subfolders are not counted */
                 .st_uid = server->mount.user,
                 .st_gid = server->mount.group,
                 .st_size = size,
                 .st_blksize = PREFERRED_READ_BYTES,
                 .st_blocks = size / SECTOR_BYTES + (size % SECTOR_BYTES > 0),
                 .st_atim = time,
                 .st_mtim = time,
                 .st_ctim = time},
        .attr_timeout = VALID_SECONDS,
        .entry_timeout = VALID_SECONDS,
    };
}

static void on_init(void *arg, struct fuse_conn_info *connection)
{
    struct fuse_server *server = arg;
    server->capabilities = connection->capable;
    connection->want &= ~(unsigned)(FUSE_CAP_AUTO_INVAL_DATA | FUSE_CAP_SPLICE_READ);
    /* The kernel would not tell us that a reader with O_DIRECT has been killed. */
    connection->want &= ~(unsigned)FUSE_CAP_ASYNC_DIO;
    if (server->tree->nodes.len < EAGER_NODES) {
        connection->want &= ~(unsigned)FUSE_CAP_READDIRPLUS_AUTO;
    }
    connection->max_background = connection->congestion_threshold = READS_AT_ONCE;
}

/* An entry without an inode lets the kernel remember that the name is missing. */
static void on_lookup(fuse_req_t handle, fuse_ino_t parent, const char *name)
{
    const struct fuse_server *server = fuse_req_userdata(handle);
    struct fuse_entry_param entry = {.entry_timeout = VALID_SECONDS};
    uint32_t node;
    if (object_tree_find(server->tree, node_of(parent), name, &node)) {
        entry = entry_of(server, node);
    }
    fuse_reply_entry(handle, &entry);
}

static void on_getattr(fuse_req_t handle, fuse_ino_t inode, struct fuse_file_info *file)
{
    (void)file;
    const struct fuse_entry_param entry = entry_of(fuse_req_userdata(handle), node_of(inode));
    fuse_reply_attr(handle, &entry.attr, VALID_SECONDS);
}

/* A kernel that has the `capability` takes ENOSYS for success, and never asks again. */
static void allow_open(fuse_req_t handle, struct fuse_file_info *file, unsigned capability)
{
    const struct fuse_server *server = fuse_req_userdata(handle);
    if (server->capabilities & capability) {
        fuse_reply_err(handle, ENOSYS);
    } else {
        file->keep_cache = true;
        fuse_reply_open(handle, file);
    }
}

static void on_open(fuse_req_t handle, fuse_ino_t inode, struct fuse_file_info *file)
{
    (void)inode;
    allow_open(handle, file, FUSE_CAP_NO_OPEN_SUPPORT);
}

static void on_opendir(fuse_req_t handle, fuse_ino_t inode, struct fuse_file_info *file)
{
    (void)inode;
    allow_open(handle, file, FUSE_CAP_NO_OPENDIR_SUPPORT);
}

/* Place 0 is ".", place 1 is "..", and the children follow. */
static void list_folder(fuse_req_t handle, fuse_ino_t inode, size_t size, off_t place, bool plus)
{
    const struct fuse_server *server = fuse_req_userdata(handle);
    const struct object_node *folder = &server->tree->nodes.items[node_of(inode)];
    SCOPED(freep) char *answer = xmalloc(size);
    size_t used = 0;
    for (; place >= 0 && place < (off_t)folder->children + 2; place++) {
        char name[NAME_MAX + 1] = {'.', place == 1 ? '.' : '\0'};
        uint32_t node = place == 0 ? node_of(inode) : folder->parent;
        if (place >= 2) {
            node = folder->first_child + (uint32_t)(place - 2);
            memcpy(name, object_tree_name(server->tree, node),
                   server->tree->nodes.items[node].name_len);
        }
        const struct fuse_entry_param entry = entry_of(server, node);
        char *at = answer + used;
        size_t len = plus
                         ? fuse_add_direntry_plus(handle, at, size - used, name, &entry, place + 1)
                         : fuse_add_direntry(handle, at, size - used, name, &entry.attr, place + 1);
        if (len > size - used) {
            break;
        }
        used += len;
    }
    fuse_reply_buf(handle, answer, used);
}

static void on_readdir(fuse_req_t handle, fuse_ino_t inode, size_t size, off_t place,
                       struct fuse_file_info *file)
{
    (void)file;
    list_folder(handle, inode, size, place, false);
}

static void on_readdirplus(fuse_req_t handle, fuse_ino_t inode, size_t size, off_t place,
                           struct fuse_file_info *file)
{
    (void)file;
    list_folder(handle, inode, size, place, true);
}

static void on_statfs(fuse_req_t handle, fuse_ino_t inode)
{
    (void)inode;
    const struct object_tree *tree = ((const struct fuse_server *)fuse_req_userdata(handle))->tree;
    fuse_reply_statfs(handle,
                      &(struct statvfs){.f_bsize = BLOCK_BYTES,
                                        .f_frsize = BLOCK_BYTES,
                                        .f_blocks = (fsblkcnt_t)tree->bytes / BLOCK_BYTES + 1,
                                        .f_files = tree->nodes.len,
                                        .f_namemax = NAME_MAX});
}

static void answer_read(struct object_read *read, const void *data)
{
    SCOPED(freep) struct request *request = (struct request *)read;
    if (data) {
        fuse_reply_buf(request->handle, data, read->len);
    } else {
        fuse_reply_err(request->handle, EIO);
    }
}

/* The kernel may keep even a killed reader until it has an answer. It reports other signals too,
 * but to give up for those would turn a page fault into SIGBUS. */
static bool reader_is_killed(const struct object_read *read)
{
    fuse_req_t handle = ((const struct request *)read)->handle;
    if (!fuse_req_interrupted(handle)) {
        return false;
    }
    SCOPED(buf_done) struct buf status = {0};
    const char *line = strstr(procfs_read(fuse_req_ctx(handle)->pid, "status", &status), "SigPnd:");
    return line && (strtoull(line + strlen("SigPnd:"), NULL, 16) >> (SIGKILL - 1) & 1);
}

/* The watchdog's threads may read a job's files. If this process were killed while one of them
 * waited for the store, that thread would wait for ever, and keep the device open. */
static bool is_own_thread(pid_t tid)
{
    return tid > 0 && tgkill(getpid(), tid, 0) == 0;
}

static void on_read(fuse_req_t handle, fuse_ino_t inode, size_t size, off_t offset,
                    struct fuse_file_info *file)
{
    (void)file;
    const struct fuse_server *server = fuse_req_userdata(handle);
    int64_t left = object_tree_size(server->tree, node_of(inode)) - offset;
    if (left <= 0 || size == 0) {
        fuse_reply_buf(handle, NULL, 0);
    } else if (is_own_thread(fuse_req_ctx(handle)->pid)) {
        fuse_reply_err(handle, EIO);
    } else {
        struct request *request = xmalloc(sizeof(*request));
        *request = (struct request){{.node = node_of(inode),
                                     .offset = offset,
                                     .len = MIN(size, (size_t)left),
                                     .answer = answer_read,
                                     .is_abandoned = reader_is_killed},
                                    handle};
        object_reader_read(server->reader, &request->read);
    }
}

/* Runs until the mount has gone or the server is stopped. A request wakes only one thread. */
static void *serve(void *arg)
{
    const struct fuse_server *server = arg;
    SCOPED(fd_close) int events = epoll_create1(EPOLL_CLOEXEC);
    struct epoll_event event = {EPOLLIN | EPOLLEXCLUSIVE, {.fd = server->mount.device}};
    epoll_ctl(events, EPOLL_CTL_ADD, event.data.fd, &event);
    event = (struct epoll_event){EPOLLIN, {.fd = server->stop}};
    epoll_ctl(events, EPOLL_CTL_ADD, event.data.fd, &event);
    struct fuse_buf request = {0};
    while (!fuse_session_exited(server->session)) {
        int len = fuse_session_receive_buf(server->session, &request);
        if (len > 0) {
            fuse_session_process_buf(server->session, &request);
        } else if ((len != -EAGAIN && len != -EINTR) ||
                   (epoll_wait(events, &event, 1, -1) == 1 && event.data.fd == server->stop)) {
            break;
        }
    }
    free(request.mem);
    return NULL;
}

static bool open_session(struct fuse_server *server)
{
    static const struct fuse_lowlevel_ops operations = {
        .init = on_init,
        .lookup = on_lookup,
        .getattr = on_getattr,
        .open = on_open,
        .read = on_read,
        .opendir = on_opendir,
        .readdir = on_readdir,
        .readdirplus = on_readdirplus,
        .statfs = on_statfs,
    };
    struct fuse_args args = FUSE_ARGS_INIT(1, ((char *[]){"spotter", NULL}));
    server->session = mem_checked(fuse_session_new(&args, &operations, sizeof(operations), server));
    fuse_opt_free_args(&args);
    SCOPED(freep) char *mounted = xasprintf("/dev/fd/%d", server->mount.device);
    return fuse_session_mount(server->session, mounted) == 0;
}

/* If no mount comes, the job's side has failed and tells why. */
static void *await_mount(void *arg)
{
    struct fuse_server *server = arg;
    struct pollfd waits[] = {{server->stop, POLLIN, 0}, {server->listener, POLLIN, 0}};
    struct error ignored;
    while (poll(waits, ARRAY_LEN(waits), -1) < 0) {
    }
    bool is_mounted =
        !waits[0].revents && fuse_mount_accept(server->listener, &server->mount, &ignored);
    fd_close(&server->listener);
    if (!is_mounted || !open_session(server)) {
        fd_close(&server->mount.device);
        return NULL;
    }
    pthread_t others[THREADS - 1];
    for (size_t i = 0; i < ARRAY_LEN(others); i++) {
        others[i] = thread_start(serve, server);
    }
    serve(server);
    for (size_t i = 0; i < ARRAY_LEN(others); i++) {
        pthread_join(others[i], NULL);
    }
    return NULL;
}

struct fuse_server *fuse_server_start(int listener, const struct object_tree *tree,
                                      struct object_reader *reader)
{
    struct fuse_server *server = xmalloc(sizeof(*server));
    *server =
        (struct fuse_server){tree, reader, listener, eventfd(0, EFD_CLOEXEC), .mount.device = -1};
    server->first_thread = thread_start(await_mount, server);
    return server;
}

void fuse_server_stop(struct fuse_server *server)
{
    if (server && server->stop >= 0) {
        eventfd_write(server->stop, 1);
        pthread_join(server->first_thread, NULL);
        fd_close(&server->stop);
    }
}

void fuse_server_free(struct fuse_server *server)
{
    fuse_server_stop(server);
    if (server && server->session) {
        fuse_session_destroy(server->session); /* closes the device */
    }
    free(server);
}
