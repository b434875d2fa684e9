// What `validate` says of a source, kept up as it is typed.

import { useEffect, useState } from "preact/hooks";
import { api, isConnected, Refusal, send } from "../api/client";
import type { Validation } from "../api/types";

const TYPING_MS = 400;

export interface Problem {
  severity: "error" | "warning";
  message: string;
  line?: number;
  column?: number;
}

export function useProblems(source: string): Problem[] | undefined {
  const [problems, setProblems] = useState<Problem[]>();
  const isOnline = isConnected.value;
  // biome-ignore lint/correctness/useExhaustiveDependencies: a signal that is read does draw it again
  useEffect(() => {
    if (!isOnline) return;
    let isWanted = true;
    const timer = setTimeout(async () => {
      const found = await validate(source);
      if (isWanted) setProblems(found);
    }, TYPING_MS);
    return () => {
      isWanted = false;
      clearTimeout(timer);
    };
  }, [source, isOnline]);
  return problems;
}

async function validate(source: string): Promise<Problem[]> {
  try {
    const documents = await send<Validation[]>("POST", api("/flows/validate"), source);
    return documents.flatMap(({ constraints, warnings }) => [
      ...(constraints?.split(/\n(?=\d+:\d+: )/) ?? []).map((text) => problemOf(text, "error")),
      ...warnings.map((text) => problemOf(text, "warning")),
    ]);
  } catch (error) {
    if (!(error instanceof Refusal)) throw error;
    return [{ severity: "warning", message: `It could not be checked. ${error.message}` }];
  }
}

function problemOf(text: string, severity: Problem["severity"]): Problem {
  const [, line, column, message] = text.match(/^(\d+):(\d+): \w+: (.*)/s) ?? [];
  return message
    ? { severity, message, line: Number(line), column: Number(column) }
    : { severity, message: text };
}
