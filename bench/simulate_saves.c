/* Feeds the steps of save_draws.py to the code that decides what a whole save is, with no disk and
 * no clock, and prints what a restore would give. Each host's watcher, its uploads and the store
 * are imitated; the habits of files, the tracker and the matching of hosts are the real ones. */
#include <stdio.h>
#include <string.h>

#include "base/path.h"
#include "base/str.h"
#include "mirror/commit/parts_match.h"
#include "mirror/commit/run_seats.h"
#include "mirror/settle/host_news.h"
#include "mirror/settle/settle.h"

enum {
    MAX_HOSTS = 4,
    TICK_MS = 20,
    WAITING_TICK_MS = 250,
    EMPTY_SCAN_MS = 200,
    START_MS = 100000,
    LINE_BYTES = 20
};

struct file {
    char kind[16];
    int save;
    int64_t full_size;
    struct file_status status;
    bool is_open;
    bool is_unwound; /* closed by an exception */
};

struct version {
    int save;
    bool is_whole;
};

struct upload {
    int64_t serial;
    struct map versions; /* all that the store has of the host once this part is in */
};

struct host {
    struct map files;
    struct file_tree tree;
    struct settle settle;
    struct nodes finished;
    struct host_news news;
    struct seat seat;
    struct part last;
    struct map versions;
    VEC(struct upload) uploads;
    int64_t round_ms;
    bool has_events;
    bool is_watched; /* an empty folder is polled */
    bool has_ended;
};

struct world {
    struct host hosts[MAX_HOSTS];
    size_t host_count;
    struct head head;
    int64_t whole[2][MAX_HOSTS]; /* the serials of the last whole save, and of the one before */
    int64_t now_ms;
    int64_t stamp;
    bool is_verbose;
};

static struct file_content describe(const struct file *file, const struct file_content *earlier)
{
    int64_t size = file->status.version.size;
    bool is_complete = size == file->full_size;
    bool is_log = str_eq(file->kind, "log");
    bool is_text = is_log || str_eq(file->kind, "json") || str_eq(file->kind, "csv");
    struct file_content content = {
        .kind = size == 0                   ? CONTENT_EMPTY
                : is_text                   ? CONTENT_TEXT
                : str_eq(file->kind, "raw") ? CONTENT_OTHER
                                            : CONTENT_WEIGHTS,
        .size = size,
        .sample = (uint64_t)file->save + 7,
    };
    content.is_append =
        earlier->size > 0 && size > earlier->size && earlier->sample == content.sample;
    if (size > 0 && str_eq(file->kind, "zip")) {
        content.proof = is_complete || file->is_unwound ? PROOF_CLOSED : PROOF_CUT;
    } else if (size > 0 && str_eq(file->kind, "safetensors")) {
        content.proof = is_complete ? PROOF_WHOLE : PROOF_CUT;
    } else if (size > 0 && str_eq(file->kind, "json") && !file->is_open) {
        content.proof = is_complete ? PROOF_WHOLE : PROOF_CUT_TEXT;
    }
    return content;
}

static void change(struct world *world, struct host *host, const char *path, struct file *file)
{
    struct file_version *version = &file->status.version;
    version->mtime_ns = version->ctime_ns = world->now_ms * MILLISECOND_NS + world->stamp++;
    struct node *node = file_tree_ensure(&host->tree, path);
    for (struct node *dir = node->parent; dir->parent; dir = dir->parent) {
        file_tree_observe(&host->tree, dir, &(struct file_status){ENTRY_DIR, 0755, {0}},
                          world->now_ms);
    }
    file_tree_observe(&host->tree, node, &file->status, world->now_ms);
    node->had_event = host->is_watched;
    host->has_events = true;
    if (!file->is_open && host->is_watched) {
        VEC_PUSH(&host->finished, node);
    }
}

static void remove_below(struct world *world, struct host *host, const char *top,
                         const char *new_top)
{
    SCOPED(strv_done) struct strv paths = {0};
    if (map_has(&host->files, top)) {
        strv_add(&paths, top);
    } else {
        MAP_EACH(item, &host->files) {
            if (path_below(item->key, top)) {
                strv_add(&paths, item->key);
            }
        }
    }
    struct node *node = file_tree_find(&host->tree, top);
    if (node) {
        host->has_events |=
            file_tree_observe(&host->tree, node, &(struct file_status){0}, world->now_ms);
    }
    VEC_EACH(path, &paths) {
        struct file *file = map_remove(&host->files, *path);
        SCOPED(freep) char *moved = new_top ? path_join(new_top, path_below(*path, top)) : NULL;
        if (moved) {
            const struct file_version version = file->status.version;
            free(map_put(&host->files, moved, file));
            change(world, host, moved, file);
            file->status.version.mtime_ns = version.mtime_ns;
            file_tree_find(&host->tree, moved)->seen = file->status;
        } else {
            free(file);
        }
    }
}

static void look(struct world *world, struct host *host)
{
    struct file_looks looks = {0};
    VEC_EACH(item, &host->tree.touched) {
        struct node *node = *item;
        const struct file *file = map_get(&host->files, node->path);
        if (file && settle_wants_look(node)) {
            VEC_PUSH(&looks, (struct file_look){node, describe(file, &node->content), file->is_open,
                                                false});
        }
    }
    settle_note(&host->settle, &looks, &host->finished, world->now_ms);
    free(looks.items);
    host->finished.len = 0;
    file_tree_sweep(&host->tree);
    host->has_events = false;
    host->is_watched |= host->files.len > 0;
    host->round_ms = world->now_ms;
}

static void commit(struct world *world, struct host *host)
{
    struct run *run = &world->head.run;
    size_t counts[MAX_HOSTS];
    size_t awaited;
    host->seat.version++;
    host->seat.news = host->news.seat;
    run_seats_absorb(&world->head, (size_t)(host - world->hosts), &host->seat);
    seat_drop_parts(&host->seat, host->seat.parts.len);
    while (parts_match(run, counts, &awaited)) {
        bool continues = true;
        for (size_t i = 0; i < run->seats.len; i++) {
            struct seat *seat = &run->seats.items[i];
            continues &=
                counts[i] == 0 || seat->parts.items[counts[i] - 1].batch == seat->last.batch;
            if (counts[i] > 0) {
                seat->parts.items[counts[i] - 1] =
                    TAKE_AND_SET(seat->last, seat->parts.items[counts[i] - 1]);
                seat_drop_parts(seat, counts[i]);
            }
        }
        for (size_t i = 0; i < run->seats.len; i++) {
            world->whole[1][i] = continues ? world->whole[1][i] : world->whole[0][i];
            world->whole[0][i] = run->seats.items[i].last.serial;
        }
    }
}

static struct map copy_versions(const struct map *versions)
{
    struct map copy = {0};
    MAP_EACH(item, versions) {
        map_put(&copy, item->key,
                memcpy(xmalloc(sizeof(struct version)), item->value, sizeof(struct version)));
    }
    return copy;
}

static void act(struct world *world, struct host *host, const struct save_verdict *verdict)
{
    size_t index = (size_t)(host - world->hosts);
    struct nodes chosen = {0};
    if (verdict->action == SAVE_CAPTURE) {
        settle_choose(&host->settle, verdict, verdict->evidence == EVIDENCE_ENDING, world->now_ms,
                      &chosen);
    }
    VEC_EACH(node, &chosen) {
        const struct file *file = map_get(&host->files, (*node)->path);
        free(map_remove(&host->versions, (*node)->path));
        if (file) {
            const struct version version = {file->save,
                                            file->status.version.size == file->full_size};
            map_put(&host->versions, (*node)->path,
                    memcpy(xmalloc(sizeof(version)), &version, sizeof(version)));
        }
    }
    if (world->is_verbose) {
        fprintf(stderr, "%8jd host %zu: action %d, evidence %d, batch %jd, %zu files; %s %s\n",
                (intmax_t)world->now_ms - START_MS, index, verdict->action, verdict->evidence,
                (intmax_t)host->settle.tracker.batch, chosen.len, verdict->path ?: "",
                verdict->reason ?: "");
    }
    bool is_news = chosen.len > 0 ||
                   (verdict->evidence ? !host->last.is_whole
                                      : host->has_ended && !settle_is_settled(&host->settle));
    if (chosen.len > 0) {
        host_news_describe(&host->news, &host->settle, &host->last);
    }
    for (size_t i = 0; world->is_verbose && i < host->last.marks.len; i++) {
        fprintf(stderr, "%8jd mark %04x: %jd\n", (intmax_t)world->now_ms - START_MS,
                (unsigned)host->last.marks.items[i].family & 0xffff,
                (intmax_t)host->last.marks.items[i].value);
    }
    settle_accept(&host->settle, verdict, &chosen, world->now_ms);
    free(chosen.items);
    if (verdict->action == SAVE_RETRACT &&
        world->head.run.seats.items[index].last.batch == host->last.batch) {
        memcpy(world->whole[0], world->whole[1], sizeof(world->whole[0]));
    }
    host->news.seat.retracted =
        verdict->action == SAVE_RETRACT ? host->last.batch : host->news.seat.retracted;
    if (is_news) {
        host->last.serial += 2;
        host->last.is_whole = verdict->evidence;
        host->last.time_ms = world->now_ms;
        VEC_PUSH(&host->seat.parts, part_copy(&host->last));
        VEC_PUSH(&host->uploads, (struct upload){host->last.serial,
                                                 verdict->evidence ? copy_versions(&host->versions)
                                                                   : (struct map){0}});
    }
}

static void do_round(struct world *world, struct host *host)
{
    look(world, host);
    struct save_verdict verdict;
    do {
        verdict = settle_judge(&host->settle, world->now_ms);
        if (verdict.action != SAVE_WAIT) {
            act(world, host, &verdict);
        }
    } while (verdict.evidence == EVIDENCE_NEXT_SAVE);
    host_news_answer(&host->news, &host->settle, run_last_question(&world->head.run), false,
                     world->now_ms);
    commit(world, host);
}

static int64_t next_round_ms(const struct host *host)
{
    bool is_active = host->has_events || host->round_ms - MAX(host->settle.tracker.written_ms,
                                                              host->settle.occasional.written_ms) <
                                             2 * SAVE_REST_MS;
    return host->has_ended ? NEVER_MS
                           : host->round_ms + (!host->is_watched ? EMPTY_SCAN_MS
                                               : is_active       ? TICK_MS
                                                                 : WAITING_TICK_MS);
}

static void advance(struct world *world, int64_t until_ms)
{
    for (;;) {
        struct host *next = world->hosts;
        for (size_t i = 1; i < world->host_count; i++) {
            next = next_round_ms(&world->hosts[i]) < next_round_ms(next) ? &world->hosts[i] : next;
        }
        if (next_round_ms(next) >= until_ms) {
            world->now_ms = until_ms;
            return;
        }
        world->now_ms = MAX(world->now_ms, next_round_ms(next));
        do_round(world, next);
    }
}

static void close_all(struct world *world, struct host *host, bool unwinds)
{
    MAP_EACH(item, &host->files) {
        struct file *file = item->value;
        if (file->is_open && !(unwinds && str_eq(file->kind, "log"))) {
            file->is_open = false;
            file->is_unwound = unwinds;
            file->status.version.size += unwinds && str_eq(file->kind, "zip") ? 22 : 0;
            change(world, host, item->key, file);
        }
    }
}

static void end(struct world *world, struct host *host, enum save_ending ending)
{
    if (TAKE_AND_SET(host->has_ended, true)) {
        return;
    }
    close_all(world, host, false);
    host->settle.has_ended = true;
    look(world, host);
    struct save_verdict verdict;
    do {
        verdict = settle_end(&host->settle, ending, world->now_ms);
        act(world, host, &verdict);
    } while (verdict.evidence == EVIDENCE_NEXT_SAVE);
    host->seat.state = ending == SAVE_ENDING_OBEYED ? SEAT_STOPPED : SEAT_FAILED;
    commit(world, host);
}

static void stop(struct world *world, struct host *host)
{
    if (!host->has_ended) {
        look(world, host);
        settle_stop(&host->settle, world->now_ms + 1, 0);
    }
}

/* The other hosts are stopped, and die of the signal. */
static void crash(struct world *world, struct host *victim)
{
    end(world, victim, SAVE_ENDING_CRASHED);
    for (size_t i = 0; i < world->host_count; i++) {
        stop(world, &world->hosts[i]);
        end(world, &world->hosts[i], SAVE_ENDING_OBEYED);
    }
}

static void write_file(struct world *world, struct host *host, const char *verb, const char *path,
                       const char *word, int save, int64_t size)
{
    struct file *file = map_get(&host->files, path);
    if (!file) {
        file = xcalloc(1, sizeof(*file));
        file->status = (struct file_status){ENTRY_FILE, 0644, {.inode = (uint64_t)++world->stamp}};
        map_put(&host->files, path, file);
    }
    int64_t *length = &file->status.version.size;
    if (str_eq(verb, "open")) {
        *file =
            (struct file){.save = save, .full_size = size, .status = file->status, .is_open = true};
        snprintf(file->kind, sizeof(file->kind), "%s", word);
        *length = 0;
    } else if (str_eq(verb, "append")) {
        *length += LINE_BYTES;
        *file = (struct file){"log", -1, *length, file->status, str_eq(word, "open-log"), false};
    } else {
        file->is_open = str_eq(verb, "half");
        *length = file->is_open ? file->full_size / 2 : file->full_size;
    }
    change(world, host, path, file);
}

static void play(struct world *world, char *line)
{
    char *fields[7];
    for (size_t i = 0; i < ARRAY_LEN(fields); i++) {
        fields[i] = strsep(&line, "\t\n") ?: (char *)"";
    }
    advance(world, START_MS + strtoll(fields[0], NULL, 10));
    struct host *host = &world->hosts[strtoul(fields[1], NULL, 10) % MAX_HOSTS];
    const char *verb = fields[2];
    if (str_eq(verb, "print")) {
        settle_progress(&host->settle, world->now_ms);
    } else if (str_eq(verb, "remove") || str_eq(verb, "rename")) {
        remove_below(world, host, fields[3], *fields[4] ? fields[4] : NULL);
    } else if (str_eq(verb, "raise")) {
        close_all(world, host, true);
        settle_trouble(&host->settle, world->now_ms);
    } else if (str_eq(verb, "stop")) {
        stop(world, host);
    } else if (str_eq(verb, "kill") || (str_eq(verb, "exit") && str_eq(fields[4], "1"))) {
        crash(world, host);
    } else if (str_eq(verb, "exit")) {
        end(world, host, SAVE_ENDING_OBEYED);
    } else if (*fields[3]) {
        write_file(world, host, verb, fields[3], fields[4], (int)strtol(fields[5], NULL, 10),
                   strtoll(fields[6], NULL, 10));
    }
}

static void begin(struct world *world, size_t hosts, bool is_verbose)
{
    *world = (struct world){
        .host_count = MIN(hosts, MAX_HOSTS), .now_ms = START_MS, .is_verbose = is_verbose};
    run_seats_begin(&world->head, &(struct run_plan){.hosts = world->host_count}, 1);
    for (size_t i = 0; i < world->host_count; i++) {
        struct host *host = &world->hosts[i];
        *host = (struct host){.seat.state = SEAT_TAKEN,
                              .last.is_whole = true,
                              .round_ms = START_MS,
                              .is_watched = hosts > 1};
        file_tree_init(&host->tree);
        settle_init(&host->settle, &host->tree, 0, i, hosts);
    }
}

static void conclude(struct world *world)
{
    for (size_t i = 0; i < world->host_count; i++) {
        struct host *host = &world->hosts[i];
        VEC_EACH(upload, &host->uploads) {
            MAP_EACH(item, &upload->versions) {
                const struct version *version = item->value;
                if (upload->serial == world->whole[0][i]) {
                    printf("%s\t%d\t%d\n", item->key, version->save, version->is_whole);
                }
            }
            map_done_with(&upload->versions, free);
        }
        MAP_EACH(item, &host->files) {
            const struct file *file = item->value;
            if (file_tree_find(&host->tree, item->key)->habit.is_sure) { /* it is stored as it is */
                printf("%s\t%d\t%d\n", item->key, file->save,
                       file->status.version.size == file->full_size);
            }
        }
        free(host->uploads.items);
        free(host->finished.items);
        map_done_with(&host->versions, free);
        map_done_with(&host->files, free);
        seat_done(&host->seat);
        part_done(&host->last);
        settle_done(&host->settle);
        file_tree_done(&host->tree);
    }
    head_done(&world->head);
    puts("");
    fflush(stdout);
}

/* A trial is a line with the number of hosts, a line for each step, and an empty line. */
int main(int argc, char **argv)
{
    static struct world world;
    SCOPED(freep) char *line = NULL;
    size_t capacity = 0;
    while (getline(&line, &capacity, stdin) > 0) {
        begin(&world, strtoul(line, NULL, 10), argc > 1 && str_eq(argv[1], "--verbose"));
        while (getline(&line, &capacity, stdin) > 1) {
            play(&world, line);
        }
        conclude(&world);
    }
    return 0;
}
