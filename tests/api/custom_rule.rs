//! A rule from outside the crate, right or wrong.

use wgpu_optim::*;

use crate::harness::*;

#[path = "../../examples/adabelief/rule.rs"]
mod adabelief;

use adabelief::AdaBelief;

/// A built-in rule with its WGSL or its moments changed.
#[derive(Clone, Debug, PartialEq)]
pub struct Edited {
    pub rule: AnyRule,
    pub signature: Signature,
}

impl Edited {
    pub fn new(rule: impl Rule + Into<AnyRule>) -> Self {
        Self { signature: rule.signature(1), rule: rule.into() }
    }

    pub fn replacing(mut self, from: &str, to: &str) -> Self {
        assert!(self.signature.wgsl.contains(from));
        self.signature.wgsl = self.signature.wgsl.replace(from, to).into();
        self
    }
}

impl Rule for Edited {
    fn name(&self) -> &'static str {
        "edited"
    }

    fn default_lr(&self) -> f64 {
        self.rule.default_lr()
    }

    fn constants(&self) -> Vec<Constant> {
        self.rule.constants()
    }

    fn signature(&self, _rank: usize) -> Signature {
        self.signature.clone()
    }

    fn formula(&self, step: Step<'_>) -> Formula<'_> {
        self.rule.formula(step)
    }
}

#[test]
fn adabelief_gets_every_layout_format_and_option() {
    for case in verify::cases(AdaBelief::default()) {
        assert_eq!(case.run(gpu()).block_on().unwrap().fault(), None, "{}", case.name);
    }
}

#[test]
fn adabelief_is_saved_and_loaded_with_its_options() {
    let rule = AdaBelief { beta1: 0.5, beta2: 0.75, eps: 1e-16 };
    let run = assert_steps(Config::new(rule).lr(0.1), &[&[4.0, -2.0]], &[0.8, 1.2]);
    let file = tempfile::NamedTempFile::new().unwrap();
    run.optimizer.save(&file).block_on().unwrap();
    let loaded =
        Checkpoint::open(&file).unwrap().load::<AdaBelief>([("w", 2)], &gpu().device, &gpu().queue);
    let loaded = loaded.block_on().unwrap();
    assert_eq!(loaded.config().groups()[0].rule, rule);
    assert_eq!(loaded.read_state("w").block_on().unwrap().moments, [[2.0, -1.0], [1.0, 0.25]]);
}

#[test]
fn a_wrong_formula_fails_verification() {
    let (adam, yogi) = (|| Edited::new(Adam::default()), || Edited::new(Yogi::default()));
    let wrong = [
        adam().replacing(
            "debiased_ratio(m, v, h.beta1, h.beta2, h.eps)",
            "m * h.beta1.debias * h.beta2.root_debias / (sqrt(v) + h.eps) / h.beta2.debias",
        ),
        adam().replacing(
            "average(state.exp_avg_sq, x.g * x.g, h.beta2)",
            "h.beta2.keep * state.exp_avg_sq + (1.0 - h.beta2.keep) * x.g * x.g",
        ),
        adam().replacing("State(m, v)", "State(m, state.exp_avg_sq)"),
        adam().replacing("return ", "return 1.0001 * "),
        adam().replacing("return ", "return sqrt(-v - 1.0) * "),
        yogi().replacing("sign(g2 - state.exp_avg_sq)", "1.0"),
        Edited::new(AdaDelta::default()).replacing("d * d", "x.g * x.g"),
    ];
    for rule in wrong {
        let findings = verify::cases(rule.clone())[0].run(gpu()).block_on().unwrap();
        assert!(!findings.passed(), "{}", rule.signature.wgsl);
    }
}

#[test]
fn a_verdict_says_how_a_case_ended_and_keeps_the_kernels_of_a_failure() {
    use verify::Outcome;
    let adam = || Edited::new(Adam::default());
    let verdict = |rule| verify::cases(rule)[0].verdict(gpu()).block_on();
    let right = verdict(adam());
    assert_eq!((right.outcome, right.reason, right.shaders.len()), (Outcome::Ok, None, 0));
    assert_eq!(verdict(adam().replacing("return ", "retrun ")).outcome, Outcome::Error);

    let nan =
        serde_json::to_string(&verdict(adam().replacing("return ", "return sqrt(-v - 1.0) * ")));
    let nan: verify::Verdict = serde_json::from_str(&nan.unwrap()).unwrap();
    assert!(nan.outcome == Outcome::Failed && nan.weights > 1.0);
    assert!(nan.shaders.iter().any(|wgsl| wgsl.contains("sqrt(-v - 1.0)")));
}

#[test]
fn a_wgsl_mistake_points_at_the_users_line() {
    let mistakes = [
        ("h.beta2);", "h.beta3);", 4),
        ("State(m, v);", "State(m v);", 5),
        ("average(state.exp_avg,", "avreage(state.exp_avg,", 3),
    ];
    for (from, to, expected) in mistakes {
        let error =
            build(Config::new(Edited::new(Adam::default()).replacing(from, to))).unwrap_err();
        assert!(
            matches!(error, Error::Shader { rule: "edited", line: Some(line), .. } if line == expected),
            "{error}"
        );
    }
    let unnamed = Edited::new(Adam::default()).replacing("fn update", "fn other");
    assert_refused(build(Config::new(unnamed)), &["edited", "update"]);
}

#[derive(Clone, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
struct Halved;

impl Rule for Halved {
    fn name(&self) -> &'static str {
        "halved"
    }

    fn default_lr(&self) -> f64 {
        1.0
    }

    fn constants(&self) -> Vec<Constant> {
        vec![]
    }

    fn signature(&self, _rank: usize) -> Signature {
        let wgsl = "fn update(x: Element, state: ptr<function, State>, h: Hyper) -> vec4f {
                        return x.lr * x.g / 2;
                    }";
        Signature::new(wgsl, [])
    }

    fn formula(&self, _step: Step<'_>) -> Formula<'_> {
        Formula::new(|x, _| x.lr * x.g / 2.0)
    }
}

#[test]
fn a_rule_with_no_options_and_no_state_steps_saves_and_loads() {
    let file = tempfile::NamedTempFile::new().unwrap();
    assert_steps(Config::new(Halved), &[&[1.0]], &[0.5]).optimizer.save(&file).block_on().unwrap();
    assert_eq!(
        Checkpoint::open(&file).unwrap().config::<Halved>().unwrap().groups()[0].rule,
        Halved
    );
}
