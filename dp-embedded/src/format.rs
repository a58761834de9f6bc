//! `Debug` and `defmt::Format` for the types whose fields hold records, keys or sockets.

use core::fmt;

use embedded_nal::TcpClientStack;
use embedded_nal_async::TcpConnect;

use crate::{Client, Driver, Poller, Runner, Storage};

macro_rules! by_name {
    ($name:literal, impl[$($generics:tt)*] $type:ty) => {
        impl<$($generics)*> fmt::Debug for $type {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.debug_struct($name).finish_non_exhaustive()
            }
        }

        #[cfg(feature = "defmt")]
        impl<$($generics)*> defmt::Format for $type {
            fn format(&self, f: defmt::Formatter<'_>) {
                defmt::write!(f, "{=str} {{ .. }}", $name);
            }
        }
    };
}

by_name!("Client", impl[] Client<'_>);
by_name!("Driver", impl[const N: usize, const F: usize, const T: usize, const R: usize] Driver<'_, N, F, T, R>);
by_name!(
    "Poller",
    impl[S: TcpClientStack, const N: usize, const F: usize, const T: usize, const R: usize] Poller<'_, S, N, F, T, R>
);
by_name!(
    "Runner",
    impl[C: TcpConnect, const N: usize, const F: usize, const T: usize, const R: usize] Runner<'_, '_, C, N, F, T, R>
);
by_name!(
    "Storage",
    impl[const N: usize, const B: usize, const Q: usize, const F: usize, const T: usize, const R: usize]
        Storage<'_, N, B, Q, F, T, R>
);
#[cfg(feature = "crypto")]
by_name!("Encryption", impl[] crate::Encryption<'_>);
