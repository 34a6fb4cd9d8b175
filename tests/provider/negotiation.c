/* fi_getinfo(), and the provider's parameters. */
#include "rig.h"

static struct fi_info *hints, *info;

/* It frees the last answer and the hints, and begins new ones. */
static int ask_as(uint32_t version)
{
    fi_freeinfo(info);
    info = NULL;
    int result = fi_getinfo(version, NULL, NULL, 0, hints, &info);

    fi_freeinfo(hints);
    hints = hints_for(0);
    return result;
}

static int ask(void)
{
    return ask_as(API_VERSION);
}

static void begin(uint64_t caps)
{
    fi_freeinfo(hints);
    hints = hints_for(caps);
}

TEST(getinfo__offers_one_reliable_endpoint_with_no_mode)
{
    begin(0);
    hints->mode = FI_CONTEXT | FI_CONTEXT2;
    OK(ask());
    assert_null(info->next);
    assert_string_equal(info->fabric_attr->prov_name, "anypsm");
    EQUAL(info->caps & (USUAL_CAPS | FI_HMEM), USUAL_CAPS);
    EQUAL(info->mode, 0);
    EQUAL(info->ep_attr->type, FI_EP_RDM);
    assert_true(info->ep_attr->max_msg_size > UINT32_MAX);
    EQUAL(info->ep_attr->max_order_waw_size, INJECT);
    EQUAL(info->tx_attr->inject_size, INJECT);
    EQUAL(info->tx_attr->iov_limit, 8);
    EQUAL(info->tx_attr->msg_order & (FI_ORDER_SAS | FI_ORDER_SAW | FI_ORDER_WAS), FI_ORDER_SAS);
    EQUAL(info->domain_attr->threading, FI_THREAD_SAFE);
    EQUAL(info->domain_attr->data_progress, FI_PROGRESS_AUTO);
    EQUAL(info->domain_attr->cq_data_size, 4);
    EQUAL(info->domain_attr->mr_mode, 0);
}

TEST(getinfo__gives_no_primary_capability_that_was_not_asked_for)
{
    begin(FI_TAGGED);
    OK(ask());
    EQUAL(info->caps, FI_TAGGED | FI_SEND | FI_RECV | FI_LOCAL_COMM | FI_REMOTE_COMM);
    begin(FI_RMA | FI_READ);
    OK(ask());
    EQUAL(info->caps, FI_RMA | FI_READ | FI_LOCAL_COMM | FI_REMOTE_COMM);
}

TEST(getinfo__echoes_what_an_mpi_asks_for)
{
    begin(FI_MSG | FI_TAGGED | FI_MULTI_RECV | FI_DIRECTED_RECV | FI_RMA | FI_ATOMIC);
    hints->tx_attr->op_flags = FI_COMPLETION | FI_DELIVERY_COMPLETE;
    hints->tx_attr->msg_order = FI_ORDER_SAS | FI_ORDER_ATOMIC_RAR | FI_ORDER_ATOMIC_RAW |
                                FI_ORDER_ATOMIC_WAR | FI_ORDER_ATOMIC_WAW;
    hints->domain_attr->threading = FI_THREAD_DOMAIN;
    hints->domain_attr->resource_mgmt = FI_RM_ENABLED;
    hints->domain_attr->av_type = FI_AV_MAP;
    hints->domain_attr->cq_data_size = 4;
    OK(ask_as(FI_VERSION(1, 5)));
    EQUAL(info->tx_attr->op_flags, FI_COMPLETION | FI_DELIVERY_COMPLETE);
    EQUAL(info->domain_attr->threading, FI_THREAD_DOMAIN);
    EQUAL(info->domain_attr->av_type, FI_AV_MAP);
}

static int mr_mode_for(uint32_t version, int hint)
{
    hints->domain_attr->mr_mode = hint;
    OK(ask_as(version));
    return info->domain_attr->mr_mode;
}

TEST(getinfo__needs_no_registration_mode_and_follows_the_old_ones)
{
    int basic = FI_MR_VIRT_ADDR | FI_MR_PROV_KEY;

    begin(0);
    EQUAL(mr_mode_for(API_VERSION, basic | FI_MR_LOCAL | FI_MR_ALLOCATED | FI_MR_ENDPOINT), 0);
    EQUAL(mr_mode_for(API_VERSION, MR_BASIC), MR_BASIC);
    EQUAL(mr_mode_for(API_VERSION, MR_BASIC | FI_MR_LOCAL), MR_BASIC);
    EQUAL(mr_mode_for(FI_VERSION(1, 4), 0), MR_SCALABLE);
}

#define REFUSED(member, value) (hints->member = (value), EQUAL(ask(), -FI_ENODATA))

TEST(getinfo__refuses_what_does_not_hold)
{
    begin(0);
    REFUSED(ep_attr->type, FI_EP_MSG);
    REFUSED(ep_attr->type, FI_EP_DGRAM);
    REFUSED(caps, FI_MSG | FI_MULTICAST);
    REFUSED(caps, FI_MSG | FI_TRIGGER);
    REFUSED(caps, FI_COLLECTIVE);
    REFUSED(addr_format, FI_SOCKADDR_IN6);
    REFUSED(tx_attr->msg_order, FI_ORDER_SAW);
    REFUSED(rx_attr->msg_order, FI_ORDER_RAS);
    REFUSED(tx_attr->comp_order, ORDER_STRICT);
    REFUSED(rx_attr->comp_order, ORDER_DATA);
    REFUSED(tx_attr->op_flags, FI_COMMIT_COMPLETE);
    REFUSED(tx_attr->inject_size, INJECT + 1);
    REFUSED(tx_attr->iov_limit, 9);
    REFUSED(ep_attr->max_order_raw_size, INJECT + 1);
    REFUSED(ep_attr->tx_ctx_cnt, 2);
    REFUSED(domain_attr->cq_data_size, 8);
    REFUSED(domain_attr->name, strdup("another"));
    OK(ask());
}

TEST(parameter__overrides_its_variable_and_is_checked)
{
    struct fid_ep *ep;

    rig_set_variable("FI_ANYPSM_DEVICES", "self");
    rig_set_variable("FI_ANYPSM_NO_VERBOSE_ERRORS", "1");
    pair_open((struct wishes){ 0 });
    OK(send_with(sender, sent, SHORT, 0, NULL, 0));
    expect_error(sender->tx, NULL, FI_EHOSTUNREACH);
    node_close_endpoint(sender);
    node_close_endpoint(receiver);
    setenv("FI_ANYPSM_DEVICES", "nonsense", true);
    EQUAL(fi_endpoint(sender->domain, sender->info, &ep, NULL), -FI_EINVAL);
}

TEST(parameters__are_listed_with_help_and_without_the_secret)
{
    struct fi_param *parameters;
    int count, ours = 0;

    OK(fi_getparams(&parameters, &count));
    for (int i = 0; i < count; i++) {
        if (strncmp(parameters[i].name, "FI_ANYPSM_", 10) != 0)
            continue;
        ours++;
        assert_null(strstr(parameters[i].name, "JOB_KEY"));
        assert_non_null(strstr(parameters[i].help_string, ". Overrides PSM2_"));
        assert_non_null(strstr(parameters[i].help_string, "(default: "));
    }
    assert_true(ours > 10);
    fi_freeparams(parameters);
}

GROUP(negotiation, CASE(getinfo__offers_one_reliable_endpoint_with_no_mode),
      CASE(getinfo__gives_no_primary_capability_that_was_not_asked_for),
      CASE(getinfo__echoes_what_an_mpi_asks_for),
      CASE(getinfo__needs_no_registration_mode_and_follows_the_old_ones),
      CASE(getinfo__refuses_what_does_not_hold),
      CASE(parameter__overrides_its_variable_and_is_checked),
      CASE(parameters__are_listed_with_help_and_without_the_secret))
