/* The paths of a connection: each joins one of our rails to one of the peer's addresses.
 *
 * A flow owns its PSNs, and only borrows a path.  So to fail over is to point the flow at another
 * path, after which its ordinary repair resends what was lost.  Each end chooses for what it sends.
 *
 * A connection has no set while its only path is the plain one, from the first rail to the locator
 * in the peer's epid, and nothing is being found out about that. */
#pragma once

#include "ptl_ips/conn.h"

enum path_state { PATH_UNPROVEN, PATH_UP, PATH_DOWN };

struct candidate {
    uint64_t locator;
    struct hal_address address;
    struct hal_link link; /* its `mtu` is also within the peer's limit */
    uint16_t mtu;         /* that is known to pass */
    uint8_t rail;
    uint8_t state;     /* enum path_state */
    bool is_announced; /* the user has been told that it is down */
    bool has_bounced;  /* since it last answered */

    /* For survey.c. */
    bool is_asked, has_replied; /* in this survey; and since its last round */
    uint8_t answered_rounds;
    uint8_t witnessed_rounds; /* in a row, that only other paths have answered */
    uint16_t largest_answered;
    uint64_t silent_since;
};

struct path_set {
    uint64_t key; /* in ips.path_sets: the connection's id */
    uint8_t count;
    uint8_t of_lane[HAL_MAX_RAILS]; /* the path that each lane takes */

    /* For survey.c. */
    uint8_t survey, silent_rounds;
    bool is_troubled;        /* this survey was started by traffic that did not get through */
    uint64_t next_round;     /* NEVER between surveys */
    uint64_t ended_at;       /* the last survey */
    uint8_t routine_surveys; /* since anything last changed */

    struct candidate paths[];
};

/* paths.c */

/* NULL if it has none. */
struct path_set *paths_of(const struct conn *conn);

/* The same, but made for the plain path if need be.  NULL without memory. */
struct path_set *paths_get(struct conn *conn);

bool paths_are_plain(const struct conn *conn, const struct path_set *set);
void paths_free(struct conn *conn);

/* Our addresses, for a hello. */
void paths_advertise(const struct ips *ips, struct wire_hello *hello);

/* Describes the path from @rail to @address.  False if there is none. */
bool paths_locate_on(const struct ips *ips, unsigned rail, const struct hal_address *address,
                     struct candidate *path);

/* Gives a connection that is to call its peer the ways to try.  False without memory. */
bool paths_for_call(struct conn *conn, const struct hal_address *addresses, unsigned count);

/* The one with @index of those.  False after the last. */
bool paths_to_call(const struct conn *conn, unsigned index, struct candidate *path);

/* Marks it as up. */
void paths_note_answer(struct conn *conn, unsigned index);

/* A firewall may reject on one path only, so a bounce counts against the path that @ours took. */
void paths_note_bounce(struct conn *conn, const struct hal_header *ours);

/* All that are up; or of a call, all that are not refused. */
bool paths_have_all_bounced(const struct conn *conn);

/* Before conn_bring_up(): replaces those with the path that the handshake has @proven, and the
 * others to the peer's addresses.  False, with nothing changed, without memory. */
bool paths_for_traffic(struct conn *conn, struct candidate proven, const struct wire_hello *theirs);

/* Points each flow at the best path for it. */
void paths_assign(struct conn *conn);

/* Records that, moves the flows, and tells the user if traffic has moved. */
void paths_change(struct conn *conn, struct candidate *path, enum path_state state);

/* A rail's device has died.  False if that leaves the connection no path. */
bool paths_lose_rail(struct conn *conn, unsigned rail);

/* For the packets that end a connection, which may have no peer any more. */
void paths_send_on_all(const struct conn *conn, const struct hal_header *header,
                       const void *payload, uint32_t length);

/* For people. */
void paths_describe(const struct conn *conn, char *text, size_t size);

/* survey.c */

/* Packets do not seem to get through. */
void survey_trouble(struct conn *conn);

/* In a pass: starts a survey that is due, and returns when the next is needed, or NEVER. */
uint64_t survey_schedule(struct conn *conn);
void survey_expire(struct conn *conn);

/* A PATH_PROBE or PATH_REPLY. */
void survey_receive(struct conn *conn, unsigned rail, const struct hal_packet *packet);

/* The payloads that fit the common MTUs, in falling order: the first below @size, or else 0. */
uint32_t survey_size_below(const struct hal_link *link, uint32_t size);
