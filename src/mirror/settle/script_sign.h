/* script_sign: names what a script does, apart from writing files, that bears on its saves. */
#pragma once

enum script_sign {
    SCRIPT_SIGN_PROGRESS,
    SCRIPT_SIGN_TROUBLE, /* it has printed a traceback */
    SCRIPT_SIGN_FINITE_LOSS,
    SCRIPT_SIGN_NAN_LOSS,
};

/* How the folder's writers ended. */
enum save_ending {
    SAVE_ENDING_USER,      /* the user vouches for the folder, as by `sync --once` */
    SAVE_ENDING_EXITED,    /* with 0, unasked */
    SAVE_ENDING_DETACHED,  /* nothing went wrong, but a writer may not have been done */
    SAVE_ENDING_OBEYED,    /* by themselves, after a request to stop */
    SAVE_ENDING_SIGNALLED, /* by that request, for which they had no handler */
    SAVE_ENDING_CRASHED,
    SAVE_ENDING_REBOOTED, /* with the machine, so that any file may have lost its bytes */
};
