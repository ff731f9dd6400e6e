#include "base/own_secrets.h"

#include <pthread.h>

#include "base/secrets.h"

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct secrets known;

void own_secrets_learn_words(char *const *words)
{
    pthread_mutex_lock(&lock);
    secrets_learn_words(&known, words);
    pthread_mutex_unlock(&lock);
}

void own_secrets_learn_json(const json_t *json)
{
    pthread_mutex_lock(&lock);
    secrets_learn_json(&known, json);
    pthread_mutex_unlock(&lock);
}

char *own_secrets_mask(const char *text)
{
    pthread_mutex_lock(&lock);
    char *masked = secrets_mask(&known, text);
    pthread_mutex_unlock(&lock);
    return masked;
}

json_t *own_secrets_mask_json(const json_t *json)
{
    pthread_mutex_lock(&lock);
    json_t *masked = secrets_mask_json(&known, json);
    pthread_mutex_unlock(&lock);
    return masked;
}
