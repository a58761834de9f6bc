//! Address allow and deny lists.

use std::net::IpAddr;
use std::str::FromStr;
use std::{fmt, io};

use ipnet::IpNet;

use super::config::invalid;

/// Which addresses may connect. By default all may.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Access {
    /// If there are any, only these may.
    pub allow: Vec<Network>,
    /// These may not, even if allowed.
    pub deny: Vec<Network>,
}

impl Access {
    /// Whether `address` may connect.
    pub fn permits(&self, address: IpAddr) -> bool {
        // A listener on `::` sees an IPv4 client as `::ffff:a.b.c.d`.
        let forms = [address, address.to_canonical()];
        let holds = |network: &Network| forms.iter().any(|form| network.0.contains(form));
        (self.allow.is_empty() || self.allow.iter().any(holds)) && !self.deny.iter().any(holds)
    }
}

/// An IP address, or a range such as `10.0.0.0/8`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Network(IpNet);

impl FromStr for Network {
    type Err = io::Error;

    fn from_str(text: &str) -> io::Result<Self> {
        let single = |_| text.parse::<IpAddr>().map(IpNet::from);
        text.parse().or_else(single).map(Self).map_err(|_| {
            invalid(format!("{text:?} is not an IP address or a range such as 10.0.0.0/8"))
        })
    }
}

impl fmt::Display for Network {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn deny_wins_in_both_forms_of_an_address() {
        let list = |text: &str| vec![text.parse().unwrap()];
        let access = Access { allow: list("10.0.0.0/8"), deny: list("10.0.0.9") };
        let addresses = ["10.1.2.3", "::ffff:10.1.2.3", "10.0.0.9", "::ffff:10.0.0.9", "::1"];
        let permitted = addresses.map(|address| access.permits(address.parse().unwrap()));
        assert_eq!(permitted, [true, true, false, false, false]);
        assert!("10.0.0.0/33".parse::<Network>().is_err());
    }
}
