/* printer: writes a job's log records to our own stdout and stderr. */
#pragma once

#include "base/json.h"
#include "base/map.h"
#include "cli/meter.h"
#include "formats/logfile.h"

enum printer_style {
    PRINTER_RAW,   /* the script's bytes as they were, each on its stream */
    PRINTER_TIMED, /* lines, each after its time */
    PRINTER_JSON,  /* lines, as one JSON object each, all on stdout */
};

/* Set the first two members, and leave the rest zero. */
struct printer {
    enum printer_style style;
    bool names_hosts; /* before each line; PRINTER_RAW then prints whole lines too */
    /* If set, called now and then while a reader, such as a pager, takes nothing. */
    void (*on_blocked)(void *arg);
    void *arg;
    struct meter meter;
    struct map sources; /* the unfinished lines, by writer and stream */
    bool mid_line;      /* where stderr's next byte would appear */
    bool broken;        /* stdout can no longer be written */
    struct error error; /* why, unless its reader only went away */
};

/* A logs_visitor; `arg` is the printer. */
void printer_print(const char *writer, const struct logfile_record *record, void *arg);

/* Makes stderr ready for words of our own. */
void printer_clear_line(struct printer *printer);

/* Prints the unfinished lines, and frees them. It may be called again. */
void printer_done(struct printer *printer);

/* Prints indented JSON on stdout, and takes the reference. */
void printer_json(json_t *value);
