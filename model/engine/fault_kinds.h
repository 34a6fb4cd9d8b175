/* The kinds of fault.  A name is that of the option, and with "fault_" before it of the counter. */
#ifndef MODEL_FAULT_KINDS_H
#define MODEL_FAULT_KINDS_H

/* These strike one packet in N. */
#define PACKET_FAULTS(X)                                                                 \
    X(LOSS, "loss", "the packet is lost")                                                \
    X(DUPLICATE, "duplicate", "it arrives twice")                                        \
    X(REORDER, "reorder", "up to 8 later ones overtake it")                              \
    X(DAMAGE, "damage", "bits are flipped, and the ICRC fails")                          \
    X(FECN, "fecn", "a congested switch marks it")                                       \
    X(HEADERS_FULL, "headers-full", "it finds the header queue full")                    \
    X(EAGER_FULL, "eager-full", "it finds the eager buffers full: a TID error")          \
    X(ECC, "rhf-ecc", "an ECC error")                                                    \
    X(LENGTH, "rhf-length", "a length error")                                            \
    X(KDETH_LENGTH, "rhf-kdeth-length", "a KDETH header length error")                   \
    X(LINK_BLOCK, "rhf-link", "a link block error")                                      \
    X(LINK_UNCORRECTABLE, "rhf-link-uncorrectable", "an uncorrectable link block error") \
    X(OPCODE, "rhf-opcode", "an error packet: opcode")                                   \
    X(KDETH_SHORT, "rhf-kdeth-short", "an error packet: KDETH too short")                \
    X(HCRC, "rhf-hcrc", "an error packet: HCRC, which the context never sees")           \
    X(VERSION, "rhf-version", "an error packet: KDETH version")                          \
    X(CONTEXT, "rhf-context", "an error packet: context")                                \
    X(KDETH_TID, "rhf-kdeth-tid", "an error packet: TID")                                \
    X(FLOW_SEQUENCE, "rhf-flow-sequence", "an expected packet is lost in mid-flow")      \
    X(FLOW_GENERATION, "rhf-flow-generation", "an expected packet of an old generation")

/* These strike a sender every MS milliseconds on average. */
#define TIMED_FAULTS(X)                        \
    X(HALT, "halt", "its send context halts")  \
    X(FREEZE, "freeze", "its adapter freezes") \
    X(LINK_DROP, "link-drop", "its link drops and returns")

#define AS_FAULT(id, name, help) FAULT_##id,
enum fault { PACKET_FAULTS(AS_FAULT) TIMED_FAULTS(AS_FAULT) FAULT_KINDS, NO_FAULT = FAULT_KINDS };
#define PACKET_FAULT_KINDS FAULT_HALT

#endif
