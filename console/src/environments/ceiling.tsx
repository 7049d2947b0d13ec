// What the team's ceilings mean for one setting.
import { ShieldAlert } from "lucide-react";
import type { Detail, Name } from "./settings";

interface Props {
  environment: Detail;
  name: Name;
  /** What was saved, in words. */
  saved?: string;
}

/** Says why a setting does not apply as it was saved, if it does not. */
export function Lowered({ environment, name, saved }: Props) {
  const reason = environment.effective?.reasons[name];
  if (!reason) return null;
  const sentence = saved
    ? `Set to ${saved}, but ${reason}`
    : reason.charAt(0).toUpperCase() + reason.slice(1);
  return (
    <span className="environment-lowered">
      <ShieldAlert aria-hidden /> {sentence}.
    </span>
  );
}
