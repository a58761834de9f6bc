//! Both drivers on a simulated network with a simulated clock, and one on a real server.

/// Makes a test for each driver of a `fn(Kind)`.
macro_rules! for_both_drivers {
    ($($name:ident),* $(,)?) => {$(
        mod $name {
            #[test]
            fn runner() {
                super::$name(crate::rig::Kind::Runner);
            }

            #[test]
            fn poller() {
                super::$name(crate::rig::Kind::Poller);
            }
        }
    )*};
}

mod delivery;
mod field_cases;
mod network;
mod queue;
mod real_server;
mod rig;
mod server;
