// The signed-in user.
import { createContext, use } from "react";
import type { User } from "./api/types";

export const CurrentUser = createContext<User>(null as never);
export const useCurrentUser = (): User => use(CurrentUser);
