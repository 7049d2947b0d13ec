// The parts of the console besides sessions.
import { Boxes, CalendarClock, ChartColumn, Server, Settings, Users } from "lucide-react";
import { useCurrentUser } from "../user";

const SECTIONS = [
  { title: "Routines", href: "/routines", icon: CalendarClock, keys: "g>r" },
  { title: "Environments", href: "/environments", icon: Boxes, keys: "g>e" },
  { title: "Pools", href: "/pools", icon: Server, keys: "g>p", isForOwners: true },
  { title: "Usage", href: "/usage", icon: ChartColumn, keys: "g>u" },
  { title: "Team", href: "/team", icon: Users, keys: "g>t" },
  { title: "Settings", href: "/settings", icon: Settings, keys: "g>," },
];

export function useSections() {
  const isOwner = useCurrentUser().role === "owner";
  return SECTIONS.filter((section) => isOwner || !section.isForOwners);
}
