/* host_news: works out what the other hosts of a job need to know of this one's saves. Pure. */
#pragma once

#include "mirror/settle/settle.h"

/* All zeros at first. */
struct host_news {
    struct seat_news seat;
    int64_t question; /* the last that it has seen, and when */
    int64_t question_ms;
    int64_t idle_ms; /* when it last had nothing to send */
};

/* The open save is being captured. Sets the part's batch and marks. */
void host_news_describe(struct host_news *news, struct settle *settle, struct part *part);

/* `question` is the last that the run has asked. */
void host_news_answer(struct host_news *news, const struct settle *settle, int64_t question,
                      bool is_sending, int64_t now_ms);
