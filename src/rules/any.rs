use serde::{Deserialize, Serialize};

use super::{AdaDelta, AdaGrad, Adam, Constant, Moment, RmsProp, Rule, Sgd, Yogi};
use crate::{Error, Result};

macro_rules! any_rule {
    ($($rule:ident),*) => {
        /// One of the built-in rules, chosen at run time.
        ///
        /// It parses from a rule's name, which gives that rule's defaults.
        #[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
        #[serde(tag = "rule", rename_all = "lowercase")]
        #[non_exhaustive]
        pub enum AnyRule {
            $(#[doc = concat!("See [`", stringify!($rule), "`].")] $rule($rule),)*
        }

        $(impl From<$rule> for AnyRule {
            fn from(rule: $rule) -> Self {
                Self::$rule(rule)
            }
        })*

        impl AnyRule {
            /// Every built-in rule, with its defaults.
            pub fn all() -> Vec<Self> {
                vec![$($rule::default().into()),*]
            }
        }

        impl Rule for AnyRule {
            fn name(&self) -> &'static str {
                match self { $(Self::$rule(rule) => rule.name(),)* }
            }

            fn default_lr(&self) -> f64 {
                match self { $(Self::$rule(rule) => rule.default_lr(),)* }
            }

            fn moments(&self) -> Vec<Moment> {
                match self { $(Self::$rule(rule) => rule.moments(),)* }
            }

            fn constants(&self) -> Vec<Constant> {
                match self { $(Self::$rule(rule) => rule.constants(),)* }
            }

            fn wgsl(&self) -> &str {
                match self { $(Self::$rule(rule) => rule.wgsl(),)* }
            }

            fn reference(&self, t: u32) -> impl Fn(f64, &mut [f64]) -> f64 + Sync {
                let boxed: Box<dyn Fn(f64, &mut [f64]) -> f64 + Sync> =
                    match self { $(Self::$rule(rule) => Box::new(rule.reference(t)),)* };
                boxed
            }
        }
    };
}

any_rule!(AdaDelta, Adam, Yogi, RmsProp, AdaGrad, Sgd);

impl AnyRule {
    /// Each rule with its defaults, and then with each option that changes its kernel.
    pub(crate) fn variants() -> impl Iterator<Item = (&'static str, Self)> {
        let others = [
            ("amsgrad", Adam { amsgrad: true, beta2: 0.8, ..Adam::default() }.into()),
            ("momentum", Sgd { momentum: 0.9, nesterov: false }.into()),
            ("nesterov", Sgd { momentum: 0.9, nesterov: true }.into()),
        ];
        Self::all().into_iter().map(|rule| (rule.name(), rule)).chain(others)
    }
}

impl std::str::FromStr for AnyRule {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        let found = Self::all().into_iter().find(|rule| rule.name().eq_ignore_ascii_case(name));
        found.ok_or_else(|| {
            let names: Vec<_> = Self::all().iter().map(Rule::name).collect();
            Error::Invalid(format!("no rule is named `{name}`; there are {}", names.join(", ")))
        })
    }
}
