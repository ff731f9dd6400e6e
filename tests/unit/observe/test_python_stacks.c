#include <dlfcn.h>
#include <sys/uio.h>
#include <unistd.h>

#include "observe/stack/elf_symbols.h"
#include "observe/stack/python_lines.h"
#include "observe/stack/python_object.h"
#include "observe/stack/stack_service.h"
#include "unit.h"

#define TABLE(text) (const uint8_t *)(text), sizeof(text) - 1

TEST(each_format_of_line_table_is_read)
{
    static const struct {
        int minor;
        const uint8_t *table;
        size_t len;
        int64_t offset;
        int64_t line;
    } cases[] = {
        {8, TABLE("\x00\x01\x04\x7f\x00\x03\x02\xfe"), 2, 11},
        {8, TABLE("\x00\x01\x04\x7f\x00\x03\x02\xfe"), 4, 141},
        {9, TABLE("\x00\x01\x04\x7f\x00\x03\x02\xfe"), 900, 139},
        {9, TABLE("\x00\x01"), -1, 10},
        {10, TABLE("\x04\x01\x02\x80\x02\xff"), 2, 11},
        {10, TABLE("\x04\x01\x02\x80\x02\xff"), 4, 11},
        {10, TABLE("\x04\x01\x02\x80\x02\xff"), 6, 10},
        {10, TABLE("\x04\x01\x02\x80\x02\xff"), 8, -1},
        {11, TABLE("\x80\x00\xe1\x04\x08\xe8\x48\x03\xf0\x05\x00\x01\x01"), 0, 10},
        {12, TABLE("\x80\x00\xe1\x04\x08\xe8\x48\x03\xf0\x05\x00\x01\x01"), 4, 12},
        {13, TABLE("\x80\x00\xe1\x04\x08\xe8\x48\x03\xf0\x05\x00\x01\x01"), 6, 112},
        {14, TABLE("\x80\x00\xe1\x04\x08\xe8\x48\x03\xf0\x05\x00\x01\x01"), 8, 110},
        {15, TABLE("\x80\x00\xe1\x04\x08\xe8\x48\x03\xf0\x05\x00\x01\x01"), 10, -1},
        {15, TABLE("\xe8"), 0, 10},
    };
    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        assert_int_equal(
            python_lines_find(cases[i].minor, cases[i].table, cases[i].len, 10, cases[i].offset),
            cases[i].line);
    }
}

static bool read_own(uint64_t address, void *block, void *arg)
{
    ++*(int *)arg;
    const struct iovec to = {block, REMOTE_MEMORY_BLOCK_BYTES};
    /* NOLINTNEXTLINE(performance-no-int-to-ptr): only the kernel follows it. */
    const struct iovec from = {(void *)address, REMOTE_MEMORY_BLOCK_BYTES};
    return process_vm_readv(getpid(), &to, 1, &from, 1, 0) > 0;
}

TEST(blocks_are_kept_until_forgotten_and_reads_are_limited)
{
    static volatile uint64_t value = 1;
    int calls = 0;
    SCOPED(remote_memory_freep)
    struct remote_memory *memory = remote_memory_new(read_own, &calls, 3);
    assert_int_equal(remote_memory_u64(memory, 0), 0);
    assert_int_equal(remote_memory_u64(memory, (uintptr_t)&value), 1);
    value = 2;
    assert_int_equal(remote_memory_u64(memory, (uintptr_t)&value), 1);
    remote_memory_forget(memory);
    assert_int_equal(remote_memory_u64(memory, (uintptr_t)&value), 2);
    assert_int_equal(remote_memory_u64(memory, (uintptr_t)&value), 0);
    assert_int_equal(calls, 2);
    assert_int_equal(remote_memory_faults(memory), 2);
}

TEST(symbols_are_found_by_either_hash_table_and_the_c_library_is_no_python)
{
    int calls = 0;
    SCOPED(remote_memory_freep)
    struct remote_memory *memory = remote_memory_new(read_own, &calls, INT64_MAX);
    void *function = dlsym(RTLD_DEFAULT, "gnu_get_libc_version");
    Dl_info library;
    assert_true(dladdr(function, &library));
    struct elf_symbols elf = {0};
    assert_true(elf_symbols_open(memory, (uintptr_t)library.dli_fbase, &elf));
    assert_true(elf.gnu_hash && elf.hash);
    for (int table = 0; table < 2; table++, elf.gnu_hash = 0) {
        assert_int_equal(elf_symbols_find(&elf, "gnu_get_libc_version"), (uintptr_t)function);
        assert_int_equal(elf_symbols_find(&elf, "gnu_get_libc_versio"), 0);
        assert_int_equal(elf_symbols_find(&elf, "_rtld_global"), 0); /* it only uses that one */
    }
    struct python python;
    struct error err;
    assert_false(python_object_open(memory, (uintptr_t)library.dli_fbase, &python, &err));
    assert_int_equal(err.kind, ERROR_NOT_FOUND);
}

TEST(a_container_cannot_name_another_pid_or_add_keys)
{
    SCOPED_JSON json_t *answer = json_loads(
        "{\"Pid\":1,\"Kernel\":7,\"Rank\":-2,\"Spinning\":true,\"Variables\":{\"RANK\":[]},"
        "\"Threads\":[{\"Id\":9,\"Frames\":[{\"File\":3,\"Line\":4,\"Processes\":0}]}]}",
        0, NULL);
    SCOPED_JSON json_t *expected = json_loads(
        "{\"Pid\":50,\"Kernel\":\"waiting\",\"Mpi\":false,\"Faulthandler\":false,\"MaySave\":false,"
        "\"Variables\":{},\"Threads\":[{\"Id\":9,\"Running\":false,"
        "\"Frames\":[{\"File\":\"\",\"Line\":4,\"Function\":\"\"}]}]}",
        0, NULL);
    SCOPED_JSON json_t *process = json_pack("{si ss}", "Pid", 50, "Problem", "denied");
    stack_service_adopt(answer, process);
    assert_true(json_equal(process, expected));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_format_of_line_table_is_read),
        cmocka_unit_test(blocks_are_kept_until_forgotten_and_reads_are_limited),
        cmocka_unit_test(symbols_are_found_by_either_hash_table_and_the_c_library_is_no_python),
        cmocka_unit_test(a_container_cannot_name_another_pid_or_add_keys),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
