/* The arithmetic of baton-bench links, against figures worked out by hand. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>

#include <cmocka.h>
#include <math.h>
#include <string.h>

#include "base/mem.h"
#include "bench/links/decoder.h"
#include "bench/links/plot.h"
#include "bench/links/rate.h"
#include "bench/links/spread.h"
#include "tests/support/says.h"

#define assert_near(found, expected) assert_true(fabs((found) / (expected)-1) < 1e-9)

/* Qwen3-8B's 36 layers hold 6,945,767,424 weights in matrices, and 147,456 bytes of KV a token. */
static links_report *new_report(const char *lengths)
{
    links_report *r = mem_alloc(1, sizeof *r);
    r->shape_name = "Qwen3-8B";
    r->cost = (model_cost){.config = links_qwen3_8b, .efficiency = 0.5};
    r->chunk_tokens = 4096;
    assert_int_equal(model_gpu_find("h100", &r->cost.gpu), STATUS_OK);
    assert_int_equal(links_parse_lengths(lengths, &r->lengths), STATUS_OK);
    return r;
}

/* With the rows of an ideal link at `reached` Gb/s. */
static links_link *add_link(links_report *r, const char *name, links_source source, double rate,
                            double reached)
{
    links_link *link = &r->links[r->link_count++];
    link->spec = (links_spec){.source = source, .bits_per_s = reached * 1e9};
    link->spec.kind = name[0] == 'I' ? LINKS_INFINIBAND : LINKS_ETHERNET;
    memcpy(link->spec.name, name, strlen(name));
    for (uint32_t i = 0; i < r->lengths.count; i++)
        link->rows[i] = links_compute_row(r, link, r->lengths.items[i]);
    link->spec.bits_per_s = rate * 1e9;
    return link;
}

static void prefill_takes_its_flops(void **state)
{
    (void)state;
    links_report *r = new_report("4096");
    const links_row *row = add_link(r, "E", LINKS_COMPUTED, 10, 10)->rows;
    double weights = 6945767424, last_layer = 4096.0 * 4096 + 3.0 * 4096 * 12288;
    double pairs = 4096.0 * 4097 / 2;
    assert_near(row->prefill_s,
                (2 * 4096 * (weights - last_layer) + 35 * 4 * 4096 * pairs) / 494.5e12);
    assert_near(row->kv_bytes, 4096.0 * 147456);

    /* A step reads every weight, the head and the KV. */
    assert_near(row->step_s, (2 * (weights + 4096.0 * 151936) + 4097.0 * 147456) / 1675e9);

    double whole_s = row->prefill_s;
    r->chunk_tokens = 1500;
    assert_near(add_link(r, "E", LINKS_COMPUTED, 10, 10)->rows->prefill_s, whole_s);
    free(r);
}

static void a_short_prompt_waits_for_the_weights(void **state)
{
    (void)state;
    links_report *r = new_report("2");
    assert_near(model_cost_layer_s(&r->cost, 0, 2, 0), 2.0 * 4096 * 6144 / 1675e9);
    assert_int_equal(model_gpu_find("H900", &r->cost.gpu), STATUS_NOT_FOUND);
    assert_says("T4, L4, A10");
    free(r);
}

static void layers_come_chunk_by_chunk(void **state)
{
    (void)state;
    links_report *r = new_report("250");
    r->cost.config.layer_count = 2;
    r->cost.tokens_per_s = 50;
    r->chunk_tokens = 100;
    links_row row;
    links_schedule schedule = links_plan_row(r, r->links, 250, &row);
    static const double expected[] = {1, 2, 3, 4, 4.5, 5};
    assert_int_equal(schedule.count, COUNT_OF(expected));
    for (size_t i = 0; i < COUNT_OF(expected); i++)
        assert_near(schedule.ready_s[i], expected[i]);
    assert_near(row.prefill_s, 5);
    free(schedule.ready_s);
    free(r);
}

static void a_fast_link_shows_one_layer_and_a_slow_one_its_backlog(void **state)
{
    (void)state;
    links_report *r = new_report("5000");
    r->cost.tokens_per_s = 10000;
    const links_row *fast = add_link(r, "I", LINKS_COMPUTED, 400, 400)->rows;
    assert_near(fast->exposed.median_s, (5000 - 4096) * 4096 / (50e9 * 4096 / 4122));

    const links_row *slow = add_link(r, "E", LINKS_COMPUTED, 1, 1)->rows;
    double transfer_s = 5000.0 * 147456 / (125e6 * 1448 / 1538), first_layer_s = 0.4096 / 36;
    assert_near(slow->transfer.median_s, transfer_s);
    assert_near(slow->exposed.median_s, first_layer_s + transfer_s - 0.5);
    assert_near(links_first_token_s(slow), first_layer_s + transfer_s + 1e-4);
    assert_near(links_requests_per_s(slow), 1 / transfer_s);
    free(r);
}

static void a_share_of_the_link_sets_the_pace(void **state)
{
    (void)state;
    links_report *r = new_report("4096");
    r->link_share = 0.8;
    assert_near(add_link(r, "E", LINKS_SHAPED, 10, 10)->rows->prefill_s, 4096.0 * 147456 / 1e9);
    free(r);
}

static void check_answer(const links_report *r, const char *expected)
{
    buffer answer = {0};
    links_write_answer(r, &answer);
    assert_string_equal(answer.data, expected);
    buffer_free(&answer);
}

static void the_answer_says_where_each_figure_is_from(void **state)
{
    (void)state;
    links_report *r = new_report("100,5000,100k");
    r->cost.tokens_per_s = 50000;
    add_link(r, "E1", LINKS_SHAPED, 1, 1);
    check_answer(r, "E1 (shaped) brings the first token of a prompt of 5,000 tokens in 6.27 s "
                    "(prefill modelled).");
    add_link(r, "E25", LINKS_SHAPED, 25, 12.5);
    add_link(r, "E100", LINKS_COMPUTED, 100, 100);
    add_link(r, "I400", LINKS_COMPUTED, 400, 400);
    check_answer(r, "I400 (computed) brings the first token of a prompt of 5,000 tokens in 100 ms "
                    "(prefill modelled): 403 ms sooner than E25 (shaped, only 47% filled), and "
                    "0.24 ms sooner than E100 (computed).");

    r->links[0].spec.source = r->links[1].spec.source = LINKS_REAL;
    r->links[1].spec.bits_per_s = 0;
    r->links[0].path.transport = KVX_TCP;
    r->links[1].path = (kvx_path){.transport = KVX_UCX, .via = "rc_verbs/mlx5_0:1"};
    check_answer(r,
                 "E25 (measured, ucx) brings the first token of a prompt of 5,000 tokens in 503 ms "
                 "(prefill modelled): 5.76 s sooner than E1 (measured, tcp).");
    free(r);
}

static void a_ring_waits_in_every_step_and_a_pipeline_twice(void **state)
{
    (void)state;
    links_report *r = new_report("4096");
    r->rank_count = 4;
    links_link *link = add_link(r, "E", LINKS_SHAPED, 25, 8.0 * 1538 / 1448); /* Carries 1 GB/s. */
    link->spec.latency_s = 30e-6;
    links_spread s[LINKS_MAX_SPREADS];
    assert_int_equal(links_list_spreads(r, s), 2);
    assert_near(links_toll_of(r, link, &s[0]).ring_s, 72 * 6 * 32.048e-6);

    /* R1 has 61 layers, and a row of it 7,168 values. */
    const links_toll toll = links_toll_of(r, link, &s[1]);
    assert_near(toll.ring_s, 3660 * 30.896e-6);
    assert_near(toll.tree_s, 244 * 44.336e-6);
    assert_near(toll.pipeline_s, 88.672e-6);

    r->cost.config.layer_count = 61;
    r->cost.config.hidden_size = 7168;
    assert_int_equal(links_list_spreads(r, s), 2);
    r->rank_count = 16;
    assert_int_equal(links_list_spreads(r, s), 1);
    free(r);
}

static void a_computed_link_takes_a_latency(void **state)
{
    (void)state;
    links_specs specs = {0};
    assert_int_equal(links_parse_computed("ethernet:25,ethernet:25: 40us,infiniband:400", &specs),
                     STATUS_OK);
    assert_near(specs.items[0].latency_s, 25e-6);
    assert_near(specs.items[1].latency_s, 40e-6);
    assert_string_equal(specs.items[1].name, "25 Gb/s Ethernet, 40 us");
    assert_near(specs.items[2].latency_s, 3e-6);
    static const char *const wrong[] = {"ethernet:1:", "ethernet:1:0", "ethernet:1:nan",
                                        "ethernet:1:5ms", "ethernet:1:5:5"};
    for (size_t i = 0; i < COUNT_OF(wrong); i++)
        assert_int_equal(links_parse_computed(wrong[i], &(links_specs){0}), STATUS_INVALID);
}

static void figures_have_three_digits(void **state)
{
    (void)state;
    assert_string_equal(links_say_seconds(0.00004).text, "0.04 ms");
    assert_string_equal(links_say_seconds(0.009999).text, "10.0 ms");
    assert_string_equal(links_say_seconds(0.9996).text, "1.00 s");
    assert_string_equal(links_say_number(0.04932).text, "0.0493");
    assert_string_equal(links_say_tokens(1048576).text, "1,048,576");
    assert_near(links_plot_round_up(0.21), 0.5);
    assert_near(links_plot_round_up(51), 100);
    links_timing t = links_timing_of((double[]){4, 1, 9, 2}, 4);
    assert_true(t.median_s == 3 && t.fastest_s == 1 && t.slowest_s == 9 && t.round_count == 4);
}

static void rates_are_read_as_people_type_them(void **state)
{
    (void)state;
    static const char *const same[] = {"2.5",      " 2.5 ",   "2.5G",   "2.5gbit",
                                       "2.5 Gb/s", "2.5Gbps", "2.5GbE", "2500mbit"};
    for (size_t i = 0; i < COUNT_OF(same); i++) {
        links_specs specs = {0};
        assert_int_equal(links_parse_shaped(same[i], "tcp", &specs), STATUS_OK);
        assert_string_equal(specs.items[0].name, "2.5 Gb/s Ethernet");
    }
    static const char *const wrong[] = {"",        "0",    "-1",  "nan", "1e3",
                                        "2.5GB/s", "1,,2", "1,1", "5x"};
    for (size_t i = 0; i < COUNT_OF(wrong); i++)
        assert_int_equal(links_parse_shaped(wrong[i], "tcp", &(links_specs){0}), STATUS_INVALID);
}

static void a_link_names_its_devices_at_each_end(void **state)
{
    (void)state;
    links_specs specs = {0};
    assert_int_equal(links_parse_real("IB, transport=UCX, device=mlx5_0:1,device=mlx5_1:1", &specs),
                     STATUS_OK);
    assert_int_equal(links_parse_real("Eth,device=a,peer-device=b,address=::1,rate=25", &specs),
                     STATUS_OK);
    assert_int_equal(specs.items[0].transport, KVX_UCX);
    assert_string_equal(specs.items[0].peer_devices, "mlx5_0:1,mlx5_1:1");
    assert_string_equal(specs.items[1].peer_devices, "b");
    assert_string_equal(specs.items[1].host, "::1");
    assert_near(specs.items[1].bits_per_s, 25e9);

    links_lengths lengths;
    assert_int_equal(links_parse_lengths("4K, 512,4096,1k", &lengths), STATUS_OK);
    assert_int_equal(lengths.count, 3);
    assert_memory_equal(lengths.items, ((uint32_t[]){512, 1000, 4096}), 3 * sizeof(uint32_t));
}

static void a_peer_cannot_choose_the_listeners_model(void **state)
{
    (void)state;
    buffer words = {0};
    assert_int_equal(links_decoder_read_words("--router=a:1\n--kv-device=x --model=y\n", &words),
                     STATUS_OK);
    static const char expected[] = "--router=a:1\0--kv-device=x --model=y";
    assert_int_equal(words.size, sizeof expected);
    assert_memory_equal(words.data, expected, sizeof expected);
    assert_int_equal(links_decoder_read_words("--router=a:1\n--model=y", &words), STATUS_INVALID);
    assert_int_equal(links_decoder_read_words("--router\ny", &words), STATUS_INVALID);
    buffer_free(&words);
}

static void a_rate_is_that_of_what_carries_the_pair(void **state)
{
    (void)state;
    kvx_interface interfaces[] = {{.name = "eth1", .megabits_per_s = 1000},
                                  {.name = "eth10", .megabits_per_s = 25000},
                                  {.name = "veth1", .megabits_per_s = 10000}};
    kvx_port ports[] = {{.name = "mlx4_0", .number = 1, .state = "ACTIVE", .rate = "56 Gb/sec"},
                        {.name = "mlx4_0", .number = 2, .state = "ACTIVE", .rate = "40 Gb/sec"},
                        {.name = "mlx5_1", .number = 1, .state = "DOWN", .rate = "10 Gb/sec"},
                        {.name = "mlx5_1", .number = 2, .state = "ACTIVE", .rate = "200 Gb/sec"}};
    const kvx_inventory host = {interfaces, ports, COUNT_OF(interfaces), COUNT_OF(ports)};
    static const struct {
        const char *via, *named;
        uint64_t gigabits;
    } cases[] = {
        {"eth10, 2 streams", "eth10", 25},
        {"tcp/veth1", "", 10},
        {"eth1+eth10, 4 streams", "eth1,eth10", 26},
        {"rc_verbs/mlx4_0:2", "", 40},
        {"rc_verbs/mlx4_0:1,rc_verbs/mlx4_0:2", "", 96},
        {"verbs/mlx4_0", "mlx4_0", 56},
        {"verbs/mlx4_0", "mlx4_0:2", 40},
        {"verbs/mlx4_0+verbs/mlx5_1", "", 256},
        {"lo", "", 0},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        assert_int_equal(llround(links_rate_of(&host, cases[i].via, cases[i].named) / 1e9),
                         cases[i].gigabits);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(prefill_takes_its_flops),
        cmocka_unit_test(a_short_prompt_waits_for_the_weights),
        cmocka_unit_test(layers_come_chunk_by_chunk),
        cmocka_unit_test(a_fast_link_shows_one_layer_and_a_slow_one_its_backlog),
        cmocka_unit_test(a_share_of_the_link_sets_the_pace),
        cmocka_unit_test(the_answer_says_where_each_figure_is_from),
        cmocka_unit_test(a_ring_waits_in_every_step_and_a_pipeline_twice),
        cmocka_unit_test(a_computed_link_takes_a_latency),
        cmocka_unit_test(figures_have_three_digits),
        cmocka_unit_test(rates_are_read_as_people_type_them),
        cmocka_unit_test(a_link_names_its_devices_at_each_end),
        cmocka_unit_test(a_rate_is_that_of_what_carries_the_pair),
        cmocka_unit_test(a_peer_cannot_choose_the_listeners_model),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
