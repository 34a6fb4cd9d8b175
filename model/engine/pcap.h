/* A capture file of ERF records of the Omni-Path type. */
#ifndef MODEL_PCAP_H
#define MODEL_PCAP_H

#include "packet.h"

void pcap_open(const char *path);
/* These do nothing unless a file is open. */
void pcap_record(const struct packet *packet);
void pcap_close(void);

#endif
