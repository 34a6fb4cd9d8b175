"""Runs each scenario of model-scenarios in a model of its own."""

import re
import subprocess

from harness import MODEL, SCENARIOS, SKIPPED, ModelTest, Run, main, parse_counters


def scenarios(group):
    lines = subprocess.check_output([SCENARIOS], text=True).splitlines()
    return [fields[1:] for fields in (line.split("|") for line in lines) if fields[0] == group]


def rule_of(scenario):
    return scenario.split("__")[0].replace("_", "-")


class ScenarioTest(ModelTest):
    def play(self, name, options, counters):
        run = Run(options, [SCENARIOS, name])
        if run.status == SKIPPED:
            print("Skipped:", run.out)
            self.skipTest(run.out)
        self.assertEqual(run.status, 0, run.out[-2000:] + run.err)
        wanted = {"broken_rules": 0, **parse_counters(counters)}
        self.assertEqual({key: run.counters[key] for key in wanted}, wanted, run.err)
        return run


class Rules(ScenarioTest):
    def test_every_rule_has_a_breach(self):
        lines = subprocess.check_output([MODEL, "--list-rules"], text=True).splitlines()
        self.assertEqual({line.split()[0] for line in lines},
                         {rule_of(name) for name, _, _ in scenarios("rule")})

    def test_each_breach_is_named(self):
        for name, options, counters in scenarios("rule"):
            with self.subTest(name):
                run = self.play(name, options, counters)
                self.assertEqual(re.findall(r"broken rule (\S+)", run.err), [rule_of(name)])


class Device(ScenarioTest):
    def test_scenarios(self):
        self.assertTrue(scenarios("device"))
        for scenario in scenarios("device"):
            with self.subTest(scenario[0]):
                self.play(*scenario)


if __name__ == "__main__":
    main()
