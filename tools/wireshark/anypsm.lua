-- A Wireshark dissector for anypsm's packets, which src/hal/header.h and src/ptl_ips/**/wire.h lay
-- out.  UDP ports vary, so it knows a packet by its header.  It also reads Omni-Path captures, such
-- as those of psm2-model --pcap, where it takes every packet with one of its opcodes for its own.
--
--   wireshark -X lua_script:anypsm.lua capture.pcap

local anypsm = Proto("anypsm", "anypsm (PSM2 messages)")

local HEADER_BYTES, HELLO_BYTES, ALIGN = 56, 256, 8
local AT_DLID, AT_SLID, AT_CONTEXT = 2, 6, 15
local AT_OPCODE, AT_PSN, AT_BITS, AT_SENDER, AT_WORDS = 8, 16, 20, 24, 28
local MORE, SHORT_HEADER_BYTES = 0xbf, 24
local SHORT_AT_FLOW, SHORT_AT_PSN, SHORT_AT_WORDS = 11, 12, 16
local PSN_MASK = 0x7fffffff
local ERF_OMNI_PATH, ICRC_BYTES = 29, 4
local VERSION = 7
local SEAL_BYTES, TAG_BYTES = 48, 16
local BIT_ANSWER, BIT_TIMED, RATE_SHIFT, RATE_BITS, TINY_SHIFT = 22, 23, 5, 11, 22

local fields, names = {}, {}

local function define(kind, name, label, ...)
    fields[name] = ProtoField[kind]("anypsm." .. name, label, ...)
end

define("uint64", "cookie", "Cookie", base.HEX)
define("uint16", "dlid", "Destination LID")
define("uint16", "slid", "Source LID")
define("uint8", "context", "Destination context")
define("bool", "wants_ack", "Asks for an acknowledgement", 32, nil, 0x80000000)
define("uint32", "psn", "PSN", base.DEC, nil, PSN_MASK)
define("uint16", "order", "Order among messages")
define("uint16", "data_flow", "Flow for the data", base.DEC, nil, 0x7)
define("uint16", "grant_senders", "Senders that the granter has", base.DEC, nil, 0xfff8)
define("uint16", "backlog", "Packets for which it asks a grant")
define("uint32", "flow", "Flow", base.DEC, nil, 0x70000)
define("uint32", "for_good", "The whole endpoint is closing")
define("uint32", "kind", "Kind", base.DEC,
       { [0] = "tagged", "untagged", "active", "RMA", "control", "payload", "marked" }, 0x380000)
define("bool", "answer", "Answers a probe", 32, nil, 0x400000)
define("bool", "timed", "Has a delay", 32, nil, 0x800000)
define("bool", "duplicate", "A packet has come twice", 32, nil, 0x1000000)
define("bool", "overrun", "The receive queue was full", 32, nil, 0x2000000)
define("uint16", "rate_code", "Code of the senders' mean rate", base.DEC, nil, 0xffe0)
define("double", "mean_rate", "Senders' mean rate, in bytes a second")
define("bool", "staged", "Read in stages, which may fail", 32, nil, 0x400000)
define("bool", "spoiled", "Reading has failed", 32, nil, 0x400000)
define("bool", "head", "Of a head, which is sent before its grant", 32, nil, 0x800000)
define("uint32", "sender", "Sender's connection", base.HEX)
define("uint32", "unknown", "Connection that does not exist", base.HEX)
define("uint32", "conn", "Receiver's connection", base.HEX)
define("uint32", "ack", "Next PSN expected", base.DEC, nil, PSN_MASK)
define("uint64", "tag", "Tag, words 0 and 1", base.HEX)
define("uint32", "tag2", "Tag, word 2", base.HEX)
define("uint32", "length", "Length")
define("uint32", "offset", "Offset")
define("uint32", "send_id", "Send", base.HEX)
define("uint32", "receive_id", "Receive", base.HEX)
define("uint64", "wanted", "Bytes wanted in all")
define("uint64", "grant_start", "Start of the grant")
define("uint32", "grant_length", "Length of the grant")
define("uint64", "long_length", "Length, in 64 bits")
define("uint32", "head_length", "Bytes in the head")
define("uint32", "head_psn", "PSN of the head")
define("uint32", "region", "Region")
define("uint32", "round", "Round")
define("uint32", "generation", "Generation")
define("uint32", "psn_generation", "Generation", base.DEC, nil, 0x7ffff800)
define("uint32", "sequence", "Sequence number", base.DEC, nil, 0x7ff)
define("uint32", "fragment", "Payload of each packet")
define("uint32", "tid_flow", "TID flow")
define("uint32", "tid_count", "TIDs")
define("uint32", "tid", "TID", base.HEX)
define("uint32", "first", "First packet of the generation")
define("uint32", "missing", "First packet missing")
define("uint32", "outcome", "Outcome", base.DEC, { [0] = "placed", "revoked", "failed" })
define("uint32", "epoch", "Resends of the flow")
define("uint32", "time", "Time of the probe, in microseconds")
define("uint32", "seen", "PSN after the last known to be sent", base.DEC, nil, PSN_MASK)
define("uint32", "timed_psn", "PSN of the packet that is timed", base.DEC, nil, PSN_MASK)
define("uint32", "clock", "Wall clock, in microseconds")
define("uint32", "ack_delay", "Delay of the report, in nanoseconds")
define("uint16", "senders", "Senders that the receiver has")
define("uint16", "granted_packets", "Packets granted")
define("uint32", "pause", "Code of the pause", base.DEC, nil, 0x1f)
define("uint32", "whole_length", "Length of the whole packet, with its header")
define("uint32", "path", "Prober's number for the path")
define("uint32", "survey", "Survey")
define("uint16", "path_bytes", "Payload of the probe")
define("bool", "troubled", "Its sender's traffic goes unanswered", 32, nil, 0x400000)
define("uint64", "epid", "Sender's epid", base.HEX)
define("bytes", "data", "Data")
define("bytes", "payload", "Payload, padded")
define("bytes", "buffered", "Bitmap of the reorder buffer")
define("uint32", "flow_ack", "Next PSN expected on a flow", base.DEC, nil, PSN_MASK)

define("uint32", "key_epoch", "Epoch of the key")
define("uint32", "number", "Number within the epoch", base.DEC, nil, PSN_MASK)
define("uint64", "sealed_cookie", "Cookie of the keys", base.HEX)
define("uint32", "reset_conn", "Connection that a RESET would end", base.HEX)
define("bytes", "ciphertext", "Encrypted header and payload")
define("bytes", "seal_tag", "Authentication tag")
define("bytes", "token", "Token")

define("uint16", "version", "Version")
define("uint8", "error", "Error", base.DEC, {
    [0] = "none", [41] = "no such endpoint", [45] = "another key", [46] = "another version",
    [47] = "unacceptable parameters",
})
define("uint32", "mtu", "Largest payload")
define("uint64", "caller_nonce", "Caller's nonce", base.HEX)
define("uint64", "from", "From", base.HEX)
define("uint64", "to", "To", base.HEX)
define("uint64", "listener_nonce", "Listener's nonce", base.HEX)
define("uint64", "stamp", "Stamp")
define("uint32", "uid", "User")
define("uint16", "features", "Features", base.HEX)
define("uint16", "region_fragment", "Largest payload for a region")
define("uint32", "timer_scale", "Scale of timers")
define("uint16", "credits", "Credits")
define("uint16", "queue_kib", "Receive queue, in KiB")
define("uint16", "psn_bits", "Bits in a PSN")
define("uint16", "flows", "Flows")
define("uint32", "most_mtu", "Largest payload on any path")
define("uint8", "via", "Caller's number for the address called")
define("uint8", "address_count", "Addresses")
define("ipv6", "address", "Address")
define("uint16", "address_port", "Port or context")
define("uint16", "link_speed", "Speed of the link, in 100 Mbit/s", base.DEC, nil, 0x7fff)
define("bool", "link_hinted", "The user has hinted at the link", 16, nil, 0x8000)
define("int32", "rank", "Rank, or -1")
define("uint64", "caller_nonce_high", "Caller's nonce, high half", base.HEX)
define("uint64", "listener_nonce_high", "Listener's nonce, high half", base.HEX)
define("bytes", "sealed_proof", "Proof of the key file")
define("uint64", "proof", "Proof of the job key", base.HEX)

-- A layout is a list of { field, offset, size }.
local function word(name, index, count)
    return { name, AT_WORDS + 4 * index, 4 * (count or 1) }
end

local function bits(name, size)
    return { name, AT_BITS, size or 4 }
end

local function message(...)
    return { bits("order", 2), word("tag", 2, 2), word("tag2", 4), ... }
end

local function report(...)
    return { bits("answer"), bits("timed"), bits("duplicate"), bits("overrun"),
             bits("rate_code", 2),
             word("seen", 4), { "senders", AT_WORDS + 4 * 5, 2 },
             { "granted_packets", AT_WORDS + 4 * 5 + 2, 2 }, ... }
end

local function grant(target, ...)
    return { bits("data_flow", 2), word("send_id", 2), word(target, 3), word("wanted", 4, 2),
             word("length", 6), ... }
end

local ON_A_FLOW = { bits("flow"), word("conn", 0), word("ack", 1) }
local REGION_PARAMETERS = { { "fragment", 0, 4 }, { "tid_flow", 4, 4 }, { "generation", 8, 4 },
                            { "tid_count", 12, 4 } }
local IN_EVERY_VERSION = { { "version", 0, 2 }, { "error", 3, 1 }, { "mtu", 4, 4 },
                           { "caller_nonce", 8, 8 }, { "from", 16, 8 }, { "to", 24, 8 } }
local PARAMETERS = {
    { "listener_nonce", 32, 8 }, { "stamp", 40, 8 }, { "sender", 48, 4 }, { "uid", 52, 4 },
    { "features", 56, 2 }, { "region_fragment", 58, 2 }, { "timer_scale", 60, 4 },
    { "credits", 64, 2 }, { "queue_kib", 66, 2 }, { "psn_bits", 68, 2 }, { "flows", 70, 2 },
    { "rank", 72, 4 }, { "most_mtu", 76, 2 }, { "via", 78, 1 }, { "address_count", 79, 1 },
    { "caller_nonce_high", 200, 8 }, { "listener_nonce_high", 208, 8 },
    { "sealed_proof", 216, 32 }, { "proof", 248, 8 },
}
local AT_ADDRESS_COUNT, AT_ADDRESSES, ADDRESS_BYTES, MOST_ADDRESSES = 79, 80, 20, 6
local AFTER_AN_ADDRESS = { { "address_port", 16, 2 }, { "link_speed", 18, 2 },
                           { "link_hinted", 18, 2 } }

local function as_psn(number)
    return number % (PSN_MASK + 1)
end

local function as_hex(number64)
    return "0x" .. number64:tohex()
end

-- The fields that a summary has, each with what shows its value.
local IN_SUMMARY = { tag = as_hex, ack = as_psn, seen = as_psn, length = tostring,
                     offset = tostring, mtu = tostring, region = tostring, missing = tostring,
                     path = tostring, path_bytes = tostring, key_epoch = tostring }

local function add_layout(tree, bytes, layout, summary)
    for _, entry in ipairs(layout) do
        local name, range = entry[1], bytes:range(entry[2], entry[3])

        tree:add_le(fields[name], range)
        if IN_SUMMARY[name] then
            local value = range:len() == 8 and range:le_uint64() or range:le_uint()

            table.insert(summary, name .. "=" .. IN_SUMMARY[name](value))
        end
    end
end

local truncated = ProtoExpert.new("anypsm.truncated", "The packet is too short for its opcode",
                                  expert.group.MALFORMED, expert.severity.ERROR)

local function add_addresses(tree, hello, summary)
    for i = 0, math.min(hello:range(AT_ADDRESS_COUNT, 1):uint(), MOST_ADDRESSES) - 1 do
        local address = hello:range(AT_ADDRESSES + i * ADDRESS_BYTES, ADDRESS_BYTES)

        add_layout(tree:add(fields.address, address:range(0, 16)), address, AFTER_AN_ADDRESS,
                   summary)
    end
end

local function add_hello(tree, packet, summary)
    local payload = packet:len() > HEADER_BYTES and packet:range(HEADER_BYTES)

    if not payload or payload:len() < PARAMETERS[1][2] then
        return tree:add_proto_expert_info(truncated)
    end
    add_layout(tree, payload, IN_EVERY_VERSION, summary)
    if payload:range(0, 2):le_uint() == VERSION and payload:len() >= HELLO_BYTES then
        add_layout(tree, payload, PARAMETERS, summary)
        add_addresses(tree, payload, summary)
    end
end

local function bits_of(packet, shift, count)
    return math.floor(packet:range(AT_BITS, 4):le_uint() / 2 ^ shift) % math.floor(2 ^ count)
end

local function add_tiny_data(tree, packet, summary)
    local length = bits_of(packet, TINY_SHIFT, 4)

    tree:add(fields.length, packet:range(AT_BITS, 4), length)
    table.insert(summary, "length=" .. length)
    if length > 0 then
        tree:add(fields.data, packet:range(AT_WORDS + 4 * 5, math.min(length, 8)))
    end
end

local function add_offer(tree, packet)
    if packet:len() >= HEADER_BYTES + 16 then
        tree:add_le(fields.long_length, packet:range(HEADER_BYTES, 8))
        tree:add_le(fields.head_length, packet:range(HEADER_BYTES + 8, 4))
        tree:add_le(fields.head_psn, packet:range(HEADER_BYTES + 12, 4))
    end
end

local function add_words(tree, name, packet, from, most)
    for at = from, math.min(packet:len(), from + 4 * most) - 4, 4 do
        tree:add_le(fields[name], packet:range(at, 4))
    end
end

local function add_flow_acks(tree, packet)
    add_words(tree, "flow_ack", packet, HEADER_BYTES, math.huge)
end

local function add_region_parameters(tree, packet, summary)
    local tids_at = HEADER_BYTES + 4 * #REGION_PARAMETERS

    if packet:len() < tids_at then
        return tree:add_proto_expert_info(truncated)
    end
    add_layout(tree, packet:range(HEADER_BYTES), REGION_PARAMETERS, summary)
    add_words(tree, "tid", packet, tids_at, packet:range(tids_at - 4, 4):le_uint())
end

local function payload_as(name)
    return function(tree, packet)
        if packet:len() > HEADER_BYTES then
            tree:add(fields[name], packet:range(HEADER_BYTES))
        end
    end
end

-- The code is an exponent above a mantissa of five bits, and 0 if the rate is not known.
local function add_mean_rate(tree, packet)
    local code = bits_of(packet, RATE_SHIFT, RATE_BITS)

    if code > 0 then
        tree:add(fields.mean_rate, packet:range(AT_BITS, 2),
                 (32.5 + code % 32) * 2 ^ math.floor(code / 32)):set_generated()
    end
end

-- Words 2 and 3 repeat a probe's, unless the report times a packet instead.
local function add_report(tree, packet, summary)
    local is_timed = bits_of(packet, BIT_TIMED, 1) == 1

    if is_timed and bits_of(packet, BIT_ANSWER, 1) == 0 then
        add_layout(tree, packet, { word("timed_psn", 2), word("clock", 3) }, summary)
    else
        add_layout(tree, packet, { word("epoch", 2), word("time", 3) }, summary)
    end
    if is_timed then
        add_layout(tree, packet, { word("ack_delay", 6) }, summary)
    end
    add_mean_rate(tree, packet)
    payload_as("buffered")(tree, packet)
end

-- Its KDETH word is the adapter's, so it has none of the bits of a flow.
local function add_expected(tree, packet, summary)
    tree:add(fields.psn_generation, packet:range(AT_PSN, 4))
    tree:add(fields.sequence, packet:range(AT_PSN, 4))
    add_layout(tree, packet,
               { word("conn", 0), word("round", 2), word("region", 3), word("offset", 6) }, summary)
    payload_as("payload")(tree, packet)
end

-- Only a hidden packet that draws a RESET shows where that should go.
local function add_sealed(tree, packet, summary)
    local length = packet:len() - HEADER_BYTES

    tree:add(fields.number, packet:range(AT_PSN, 4))
    table.insert(summary, "number=" .. as_psn(packet:range(AT_PSN, 4):uint()))
    add_layout(tree, packet,
               { word("conn", 0), word("key_epoch", 1), word("sealed_cookie", 2, 2) }, summary)
    if packet:range(AT_WORDS + 4 * 4, 4):le_uint() ~= 0 then
        add_layout(tree, packet, { word("reset_conn", 4), word("epid", 5, 2) }, summary)
    end
    if length < SEAL_BYTES then
        return tree:add_proto_expert_info(truncated)
    end
    tree:add(fields.ciphertext, packet:range(HEADER_BYTES, length - TAG_BYTES))
    tree:add(fields.seal_tag, packet:range(packet:len() - TAG_BYTES))
end

local function add_psn(tree, range, summary)
    tree:add(fields.wants_ack, range)
    tree:add(fields.psn, range)
    table.insert(summary, "psn=" .. as_psn(range:uint()))
end

local function add_more(tree, packet, summary)
    local flow = packet:range(SHORT_AT_FLOW, 1)

    add_psn(tree, packet:range(SHORT_AT_PSN, 4), summary)
    tree:add(fields.flow, flow, flow:uint() * 0x10000)
    add_layout(tree, packet, { { "conn", SHORT_AT_WORDS, 4 }, { "ack", SHORT_AT_WORDS + 4, 4 } },
               summary)
    if packet:len() > SHORT_HEADER_BYTES then
        tree:add(fields.payload, packet:range(SHORT_HEADER_BYTES))
    end
end

-- { name, the header's layout if the packet is on a flow, what adds the rest }
local OPCODES = {
    [MORE] = { "MORE", nil, add_more },
    [0xc0] = { "TINY", message(bits("kind")), add_tiny_data },
    [0xc1] = { "EAGER", message(bits("kind"), word("length", 5), word("offset", 6)) },
    [0xc2] = { "OFFER", message(bits("kind"), bits("staged"), bits("head"), word("length", 5),
                                word("send_id", 6)), add_offer },
    [0xc3] = { "GRANT", grant("receive_id", bits("grant_senders", 2), bits("head")) },
    [0xc4] = { "DECLINE", { word("send_id", 2) } },
    [0xc5] = { "DATA", { bits("spoiled"), bits("head"), word("grant_length", 2),
                         word("receive_id", 3), word("grant_start", 4, 2), word("offset", 6) } },
    [0xc6] = { "REGION", grant("region"), add_region_parameters },
    [0xc7] = { "FINISH", { word("receive_id", 2), word("region", 3), word("outcome", 4) } },
    [0xc8] = { "EXPECTED", nil, add_expected },
    [0xc9] = { "PIECE", { word("whole_length", 2), word("offset", 6) } },
    [0xcf] = { "SEALED", nil, add_sealed },
    [0xd0] = { "ACK", report(), add_report },
    [0xd1] = { "NAK", report(), add_report },
    [0xd2] = { "RNR", report(bits("pause")), add_report },
    [0xd3] = { "PROBE", { bits("backlog", 2), word("epoch", 2), word("time", 3),
                          word("epid", 5, 2) } },
    [0xd4] = { "CLOSE", { word("for_good", 2), word("epid", 5, 2) }, add_flow_acks },
    [0xd5] = { "RESET", { word("unknown", 4) }, payload_as("token") },
    [0xd6] = { "RESUME", { word("round", 2), word("region", 3), word("generation", 4),
                           word("first", 5), word("missing", 6) } },
    [0xd7] = { "POLL", { word("round", 2), word("region", 3) } },
    [0xd8] = { "BECN", {} },
    [0xd9] = { "KEEPALIVE", { word("time", 3) } },
    [0xda] = { "PATH_PROBE", { bits("troubled"), word("path", 2), word("survey", 3),
                               bits("path_bytes", 2), word("epid", 5, 2) } },
    [0xdb] = { "PATH_REPLY", { word("path", 2), word("survey", 3), bits("path_bytes", 2),
                               word("most_mtu", 5) } },
    [0xdc] = { "CONNECT", nil, add_hello },
    [0xdd] = { "CHALLENGE", nil, add_hello },
    [0xde] = { "ACCEPT", nil, add_hello },
    [0xdf] = { "REFUSE", nil, add_hello },
}

for value, opcode in pairs(OPCODES) do
    names[value] = opcode[1]
end
define("uint8", "opcode", "Opcode", base.HEX, names)
anypsm.fields = fields
anypsm.experts = { truncated }

local function is_short(packet)
    return packet:len() >= SHORT_HEADER_BYTES and packet:range(AT_OPCODE, 1):uint() == MORE
end

local function opcode_of(packet)
    return (packet:len() >= HEADER_BYTES or is_short(packet)) and
           OPCODES[packet:range(AT_OPCODE, 1):uint()]
end

-- Returns a summary.  @add_route adds the part of the header in which devices differ.
local function add_packet(root, packet, add_route)
    local opcode = opcode_of(packet)
    local tree = root:add(anypsm, packet)
    local summary = { opcode[1] }

    add_route(tree, packet)
    tree:add(fields.opcode, packet:range(AT_OPCODE, 1))
    if opcode[2] then
        add_psn(tree, packet:range(AT_PSN, 4), summary)
        add_layout(tree, packet, ON_A_FLOW, summary)
        add_layout(tree, packet, opcode[2], summary)
    end
    (opcode[3] or payload_as("payload"))(tree, packet, summary)
    tree:append_text(", " .. opcode[1])
    return table.concat(summary, " ")
end

local function add_udp_route(tree, packet)
    tree:add_le(fields.cookie, packet:range(0, 8))
    if not is_short(packet) then
        tree:add_le(fields.sender, packet:range(AT_SENDER, 4))
    end
end

local function is_packet(bytes)
    local zeroes = is_short(bytes) and 2 or 7

    return opcode_of(bytes) and bytes:raw(AT_OPCODE + 1, zeroes) == string.rep("\0", zeroes)
end

-- With GSO or GRO, a capture shows a burst as one datagram.  Its packets lie end to end, and each
-- begins with the same cookie.
local function packet_size(datagram, at)
    local bytes = datagram:raw(at)
    local cookie, size = bytes:sub(1, AT_OPCODE), HEADER_BYTES - 1

    repeat
        size = (bytes:find(cookie, size + 2, true) or #bytes + 1) - 1
    until size == #bytes or (size % ALIGN == 0 and is_packet(datagram:range(at + size):tvb()))
    return size
end

local function is_ours(datagram)
    return datagram:reported_len() % ALIGN == 0 and is_packet(datagram)
end

local function dissect(datagram, info, root)
    if not is_ours(datagram) then
        return false
    end
    local at, summaries = 0, {}

    while at < datagram:len() do
        local size = packet_size(datagram, at)

        table.insert(summaries, add_packet(root, datagram:range(at, size), add_udp_route))
        at = at + size
    end
    info.cols.protocol = "anypsm"
    info.cols.info = string.format("%d > %d %s", info.src_port, info.dst_port, summaries[1])
    if #summaries > 1 then
        info.cols.info:append(string.format(" and %d more", #summaries - 1))
    end
    return true
end

function anypsm.dissector(datagram, info, root)
    return dissect(datagram, info, root) and datagram:len() or 0
end

anypsm:register_heuristic("udp", dissect)
DissectorTable.get("udp.port"):add_for_decode_as(anypsm)

local function add_omni_path_route(tree, packet)
    tree:add(fields.dlid, packet:range(AT_DLID, 2))
    tree:add(fields.slid, packet:range(AT_SLID, 2))
    tree:add(fields.context, packet:range(AT_CONTEXT, 1))
end

-- Wireshark's own dissector would read these packets as Intel's, and call some of them malformed.
local erf_types = DissectorTable.get("erf.types.type")
local wiresharks_own = erf_types:get_dissector(ERF_OMNI_PATH)
local omni_path = Proto("anypsm_opa", "anypsm over Omni-Path")

function omni_path.dissector(frame, info, root)
    local packet = frame:len() > ICRC_BYTES and frame:range(0, frame:len() - ICRC_BYTES)

    if not packet or is_short(packet) or not opcode_of(packet) then
        return wiresharks_own:call(frame, info, root)
    end
    info.cols.protocol = "anypsm"
    info.cols.info = string.format("LID %d > %d %s", packet:range(AT_SLID, 2):uint(),
                                   packet:range(AT_DLID, 2):uint(),
                                   add_packet(root, packet, add_omni_path_route))
end

erf_types:add(ERF_OMNI_PATH, omni_path)
