// What the server would allow, so that the page offers nothing else.

import { createContext } from "preact";
import { useContext } from "preact/hooks";
import { address } from "./address";
import type { Approval, Role, Session } from "./api/types";
import { useSession } from "./session";

const ROLES: Role[] = ["viewer", "approver", "operator", "author", "admin"];

/** The namespace that a view is about. Without one, it is about the whole tenant. */
export const CurrentNamespace = createContext<string | undefined>(undefined);

/** The grants that give the role somewhere in the tenant of the address. */
export const grantsOf = ({ grants }: Session, role: Role) =>
  grants.filter(
    (each) =>
      ROLES.indexOf(each.role) >= ROLES.indexOf(role) &&
      (!each.tenant || each.tenant === address.value.tenant),
  );

export const may = (session: Session, role: Role, namespace?: string) =>
  grantsOf(session, role).some(
    (each) => !each.namespace || `${namespace ?? ""}.`.startsWith(`${each.namespace}.`),
  );

export const useMay = (role: Role) => may(useSession(), role, useContext(CurrentNamespace));

export function mayApprove({ actor, groups }: Session, approval?: Approval) {
  if (!approval) return true;
  if (!actor || actor === approval.excluded || approval.given?.includes(actor)) return false;
  if (!approval.users && !approval.groups) return true;
  return approval.users?.includes(actor) || groups.some((each) => approval.groups?.includes(each));
}
