//! Decides which IP addresses a sandbox may not reach.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use ipnet::IpNet;

/// Returns the kind of address, such as "private", if the address is blocked. `allowed` holds the
/// operator's exceptions.
pub(crate) fn blocked_kind(address: IpAddr, allowed: &[IpNet]) -> Option<&'static str> {
    let address = address.to_canonical();
    if allowed.iter().any(|network| network.contains(&address)) {
        return None;
    }
    match address {
        IpAddr::V4(address) => classify_v4(address),
        IpAddr::V6(address) => classify_v6(address, allowed),
    }
}

fn classify_v4(address: Ipv4Addr) -> Option<&'static str> {
    match address.octets() {
        [0 | 127, ..] => Some("loopback"),
        [10, ..] | [172, 16..=31, ..] | [192, 168, ..] => Some("private"),
        [100, 64..=127, ..] => Some("carrier-grade NAT"),
        [169, 254, ..] => Some("link-local"),
        // Azure serves a virtual machine's configuration from this public address.
        [168, 63, 129, 16] => Some("cloud metadata"),
        [224..=239, ..] => Some("multicast"),
        [192, 0, 0, _] | [198, 18 | 19, ..] | [240..=255, ..] => Some("reserved"),
        _ => None,
    }
}

fn classify_v6(address: Ipv6Addr, allowed: &[IpNet]) -> Option<&'static str> {
    let embedded = |high: u16, low: u16| {
        blocked_kind(Ipv4Addr::from(u32::from(high) << 16 | u32::from(low)).into(), allowed)
    };
    match address.segments() {
        [0, 0, 0, 0, 0, 0, 0, 0 | 1] => Some("loopback"),
        // NAT64 and 6to4 deliver to the IPv4 address inside.
        [0x64, 0xff9b, 0, 0, 0, 0, high, low] | [0x2002, high, low, ..] => embedded(high, low),
        // Teredo hides its IPv4 address, and ISATAP may stand under any prefix.
        [0x2001, 0, ..] | [_, _, _, _, 0 | 0x200, 0x5efe, _, _] => Some("tunnelled IPv4"),
        [0x2000..=0x3fff, ..] => None,
        [0xfc00..=0xfdff, ..] => Some("private"),
        [0xfe80..=0xfebf, ..] => Some("link-local"),
        [0xff00..=0xffff, ..] => Some("multicast"),
        _ => Some("reserved"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn internal_addresses_are_refused_in_every_form() {
        for address in "127.0.0.1 0.0.0.0 10.1.2.3 172.16.0.1 172.31.255.255 192.168.1.1 \
                        169.254.169.254 100.64.0.1 100.100.100.200 168.63.129.16 224.0.0.1 \
                        255.255.255.255 198.18.0.1 :: ::1 fe80::1 fd00:ec2::254 ff02::1 \
                        ::ffff:127.0.0.1 ::10.0.0.1 ::ffff:0:a00:1 64:ff9b::a9fe:a9fe 64:ff9b:1::1 \
                        2002:7f00:1:: 2001:0:1::1 fec0::1"
            .split_whitespace()
        {
            assert!(blocked_kind(address.parse().unwrap(), &[]).is_some(), "{address}");
        }
    }

    #[test]
    fn public_addresses_pass() {
        for address in [
            "1.1.1.1",
            "172.32.0.1",
            "100.128.0.1",
            "2606:4700::1",
            "::ffff:1.1.1.1",
            "64:ff9b::101:101",
        ] {
            assert_eq!(blocked_kind(address.parse().unwrap(), &[]), None, "{address}");
        }
    }

    #[test]
    fn an_exception_opens_its_network_only() {
        let allowed = ["10.1.0.0/16".parse().unwrap()];
        assert_eq!(blocked_kind("::ffff:10.1.2.3".parse().unwrap(), &allowed), None);
        assert_eq!(blocked_kind("10.2.0.1".parse().unwrap(), &allowed), Some("private"));
    }
}
