//! The policies. `common::list_policies!` names them; each has a module here, with a type that has
//! `new` and implements [`Rule`].

use common::spec::Policy;
use serde::{Deserialize, Serialize};

use crate::rule::{Needs, Rule};

macro_rules! declare_policies {
    ($(
        $(#[$meta:meta])*
        $module:ident: $variant:ident $(($only:ident: $only_type:ty))? $({ $($name:ident: $type:ty),* })?,
    )*) => {
        $(pub(crate) mod $module;)*

        /// An enum and not a trait object, so that a controller can be cloned and stored.
        #[derive(Clone, Debug, Serialize, Deserialize)]
        pub(crate) enum AnyRule {
            $($variant(Box<$module::$variant>),)*
        }

        impl AnyRule {
            pub(crate) fn new(policy: Policy) -> Self {
                match policy {
                    $(Policy::$variant $(($only))? $({ $($name),* })? => {
                        Self::$variant(Box::new($module::$variant::new($($only)? $($($name),*)?)))
                    })*
                }
            }

            pub(crate) fn get(&self) -> &dyn Rule {
                match self {
                    $(Self::$variant(rule) => &**rule,)*
                }
            }

            pub(crate) fn get_mut(&mut self) -> &mut dyn Rule {
                match self {
                    $(Self::$variant(rule) => &mut **rule,)*
                }
            }
        }
    };
}

common::list_policies!(declare_policies);

impl Needs {
    pub fn of(policy: Policy) -> Self {
        AnyRule::new(policy).get().needs()
    }
}
