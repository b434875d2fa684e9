package io.kestra.core.runners;

import java.lang.reflect.InvocationHandler;
import java.lang.reflect.InvocationTargetException;
import java.lang.reflect.Proxy;

/** Kestra's interfaces also serve its server. This implements one with just the methods that plugins use. */
final class Partial {
    static <T> T of(Class<T> type, Object methods) {
        InvocationHandler handler = (proxy, method, arguments) -> {
            try {
                var own = methods.getClass().getMethod(method.getName(), method.getParameterTypes());
                return own.invoke(methods, arguments);
            } catch (InvocationTargetException error) {
                throw error.getCause();
            } catch (NoSuchMethodException error) {
                if (method.isDefault()) {
                    return InvocationHandler.invokeDefault(proxy, method, arguments);
                }
                throw unsupported(type.getSimpleName() + "." + method.getName());
            }
        };
        return type.cast(Proxy.newProxyInstance(type.getClassLoader(), new Class<?>[] {type}, handler));
    }

    static UnsupportedOperationException unsupported(String method) {
        return new UnsupportedOperationException("the plugin calls " + method + ", which needs Kestra's server");
    }
}
