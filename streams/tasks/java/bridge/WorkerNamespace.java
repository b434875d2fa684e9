package io.kestra.core.runners;

import com.google.common.net.UrlEscapers;
import io.kestra.core.storages.FileAttributes;
import io.kestra.core.storages.Namespace;
import io.kestra.core.storages.NamespaceFile;
import io.kestra.core.storages.StorageContext;
import java.io.IOException;
import java.io.InputStream;
import java.net.URI;
import java.nio.file.Path;
import java.util.List;
import java.util.function.Predicate;

/** The methods of a Namespace: its files, of which only the latest revision is kept. */
record WorkerNamespace(WorkerFiles files, String tenantId, String namespace) {
    public NamespaceFile get(Path path) {
        String relative = path.toString().replaceFirst("^\\.?/+", "");
        String escaped = UrlEscapers.urlPathSegmentEscaper().escape(relative).replace("%2F", "/");
        String folder = StorageContext.KESTRA_PROTOCOL + StorageContext.namespaceFilePrefix(namespace);
        return new NamespaceFile(relative, URI.create(folder + "/" + escaped), namespace);
    }

    public List<NamespaceFile> all() throws IOException {
        var paths = files.call().ask("namespace_files", "namespace", namespace);
        return paths.valueStream().map(path -> get(Path.of(path.asText()))).toList();
    }

    public List<NamespaceFile> findAllFilesMatching(Predicate<Path> predicate) throws IOException {
        return all().stream().filter(file -> predicate.test(file.filePath())).toList();
    }

    public boolean exists(Path path) {
        return files.exists(tenantId, namespace, get(path).uri());
    }

    public InputStream getFileContent(Path path, Integer revision) throws IOException {
        if (revision != null && revision != 1) {
            throw new IOException("only the latest revision of " + path + " is kept; leave the revision out");
        }
        return files.get(tenantId, namespace, get(path).uri());
    }

    public FileAttributes getFileMetadata(Path path) throws IOException {
        return files.getAttributes(tenantId, namespace, get(path).uri());
    }

    public List<NamespaceFile> putFile(Path path, InputStream content, Namespace.Conflicts conflicts)
        throws IOException {
        if (conflicts == Namespace.Conflicts.OVERWRITE || !exists(path)) {
            files.put(tenantId, namespace, get(path).uri(), content);
        } else if (conflicts == Namespace.Conflicts.ERROR) {
            throw new IOException("the namespace " + namespace + " already has the file " + path);
        }
        return List.of(get(path));
    }

    public List<NamespaceFile> delete(Path path) throws IOException {
        Path top = get(path).filePath();
        var found = exists(path) ? List.of(get(path)) : findAllFilesMatching(each -> each.startsWith(top));
        for (NamespaceFile file : found) {
            files.delete(tenantId, namespace, file.uri());
        }
        return found;
    }
}
