/* Why a peer on another host does not answer; see struct transport_ops. */
#pragma once

#include "ptl/transport.h"

enum silence network_classify_silence(const struct peer *peer);
void network_explain_silence(const struct peer *peer, char text[SILENCE_TEXT_MAX]);
