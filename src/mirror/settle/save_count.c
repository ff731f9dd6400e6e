#include "mirror/settle/save_count.h"

#include <stdlib.h>
#include <string.h>

/* Hosts' shards have numbers in their names, so half of the room is kept for such families. */
enum { MAX_FAMILIES = 128 };

void save_count_done(struct save_count *count)
{
    free(count->families.items);
    *count = (struct save_count){0};
}

static struct family_count *find(const struct save_count *count, uint64_t family)
{
    VEC_EACH(item, &count->families) {
        if (item->family == family) {
            return item;
        }
    }
    return NULL;
}

void save_count_resume(struct save_count *count, const struct marks *marks)
{
    VEC_EACH(mark, marks) {
        struct family_count family = {mark->family, mark->value / 2, .batch = -1,
                                      .step_number = mark->step_number, .mark = *mark};
        memcpy(family.inner_rises, mark->inner_rises, sizeof(family.inner_rises));
        VEC_PUSH(&count->families, family);
    }
}

/* The number that rises as a save begins counts saves, also two that were once taken for one. If
 * several rise then, it is the one that has risen least within saves. */
static void count_by_numbers(struct family_count *family, const char *path, bool begins_save)
{
    int64_t *least = NULL;
    for (size_t i = 0; i < MARK_NUMBERS; i++) {
        int64_t number = save_name_number(path, i);
        bool has_risen = family->path_hash && number > family->numbers[i];
        family->numbers[i] = number;
        family->inner_rises[i] += has_risen && !begins_save;
        if (has_risen && begins_save && (!least || family->inner_rises[i] < *least)) {
            least = &family->inner_rises[i];
        }
    }
    if (least) {
        family->step_number = least - family->inner_rises + 1;
        family->writes += TAKE_AND_SET(*least, 0);
    }
}

void save_count_write(struct save_count *count, const char *path, struct save_file *file,
                      int64_t batch)
{
    const struct save_name *name = &file->name;
    struct family_count *family = find(count, name->family);
    if (!family) {
        if (count->families.len >= (name->stem_len > 0 ? MAX_FAMILIES : MAX_FAMILIES / 2)) {
            return;
        }
        VEC_PUSH(&count->families, (struct family_count){name->family, .batch = -1});
        family = &count->families.items[count->families.len - 1];
    }
    family->has_stepped |=
        family->writes > 0 && family->step != name->step && family->batch < batch;
    family->step = name->step;
    if (name->stem_len > 0 && !file->replaces) {
        count_by_numbers(family, path, family->batch < batch);
    }
    if (family->batch < batch || family->path_hash == file->path_hash) {
        family->writes++;
        family->batch = batch;
        family->path_hash = file->path_hash;
    }
    /* The only number in "checkpoint_1.pt" may be a rank. Steps are odd, and counts even. */
    bool has_step = name->step != SAVE_NAME_NO_STEP && (!file->replaces || family->has_stepped) &&
                    (name->step_names_folder || name->has_other_number);
    file->mark = has_step ? 2 * name->step + 1 : 2 * family->writes;
}

int64_t save_count_writes(const struct save_count *count, uint64_t family)
{
    const struct family_count *found = find(count, family);
    return found ? found->writes : 0;
}

void save_count_forget(struct save_count *count, uint64_t family)
{
    struct family_count *found = find(count, family);
    if (found) {
        *found = count->families.items[--count->families.len];
    }
}

struct marks save_count_marks(struct save_count *count, const struct save_files *files)
{
    struct marks marks = {0};
    VEC_EACH(family, &count->families) {
        int64_t newest = 0;
        MAP_EACH(item, &files->by_path) {
            const struct save_file *file = item->value;
            newest = file->name.family == family->family ? MAX(newest, file->mark) : newest;
        }
        if (newest) {
            family->mark = (struct mark){family->family, newest, .step_number = 0};
        }
        if (newest && newest % 2 == 0) {
            family->mark.step_number = family->step_number;
            memcpy(family->mark.inner_rises, family->inner_rises, sizeof(family->inner_rises));
        }
        if (family->mark.value) {
            VEC_PUSH(&marks, family->mark);
        }
    }
    return marks;
}
